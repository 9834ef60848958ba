"""A model as ONNX: raw columns go in, and predictions come out."""

from fedpriv.models.export.file import ExportedModel, onnx_bytes, write_onnx

__all__ = ["ExportedModel", "onnx_bytes", "write_onnx"]
