from tests.jit import programs

programs.tester.main(programs.__doc__)
