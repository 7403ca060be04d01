"""The reasons for which a kernel ends, as `explain()` gives them, where several passes use one."""

UNFUSED = "fuse=False"
OUTPUTS = "its results are outputs"
REPEATED = "its result is read several times, and costs more to compute again than to store"
OTHER_LANES = "the ops that follow are quicker in a pass of their own, whose vectors suit them"
CHECKED = "every element has to be checked, and what follows reads only some"
