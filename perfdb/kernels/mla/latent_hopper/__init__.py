"""Attention over the latent cache on Hopper, for 64 query rows a program.

The 64 x 512 float32 accumulator takes two warpgroups. Plain Triton has both of them compute the
same QK product, and keeps Q in shared memory, which leaves room for two key tiles. Here a third
warpgroup computes QK once, with most of Q in its registers (`scoring`), while the other two multiply
the previous tile's weights by V (`accumulating`). That leaves room for three tiles, which the two also
fetch (`fetching`). A step is one tile, and the pipeline runs on from one sequence into the next.

Both budgets are full. A warpgroup's matrix operands start at register 24, so of the 504 registers
that three share, the accumulators' two need 160 each, and 184 hold the scores and 448 columns of Q.
Shared memory then holds three latent tiles but only two rotary ones.

An fp8 cache is widened in registers (`widening`), and only a product's left operand can lie there. So both
products are transposed (`fp8_keys`, `fp8_values`), and Q is all in shared memory. The query rows are then
the products' columns, of which there may be fewer than 64: a piece with few rows takes less work.
"""
