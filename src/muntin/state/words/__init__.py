"""Values as rows of 64-bit words, and the kernels that move, compare and hash them."""
