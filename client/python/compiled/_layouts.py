def strides_of(node): return None
