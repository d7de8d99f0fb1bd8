from tests.kernels.conftest import device, quick_interpreter

__all__ = ["device", "quick_interpreter"]
