def contraction_code(stage, context, items=0):
    raise NotImplementedError


def ring_band(stage, context):
    raise NotImplementedError
