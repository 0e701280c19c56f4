"""Are its kernels fit for a GPU?"""
