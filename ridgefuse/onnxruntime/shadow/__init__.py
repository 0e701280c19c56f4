"""With this folder first on the path, `import onnxruntime` gets `ridgefuse.onnxruntime`."""
