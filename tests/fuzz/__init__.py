"""A seeded fuzzer: random graphs, fused against unfused against NumPy.

python -m tests.fuzz --graphs 5000 --seed 0
"""
