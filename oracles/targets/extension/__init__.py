"""PyTorch C++ extensions, which run in a torch process of their own under ASan."""
