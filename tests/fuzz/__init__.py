"""A seeded fuzzer: random graphs, fused against unfused against NumPy.

python -m tests.fuzz --count 5000 --seed 0
"""
