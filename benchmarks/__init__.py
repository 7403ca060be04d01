"""Times sketch beside PyTorch, torch.compile, ONNX Runtime and OpenVINO."""
