"""QSA's dimensions in the form in which Triton lets a kernel read globals."""

import triton.language as tl

from perfdb.kernels.qsa import dimensions as d
from perfdb.kernels.tensors import LOG2_E

HEADS, KV_HEADS, GROUP, HEAD_DIM = map(tl.constexpr, (d.HEADS, d.KV_HEADS, d.GROUP, d.HEAD_DIM))
INDEX_HEADS, INDEX_DIM, PROJECTED = map(tl.constexpr, (d.INDEX_HEADS, d.INDEX_DIM, d.PROJECTED))
BLOCK, KEPT_BLOCKS, TOKEN_SLOTS = map(tl.constexpr, (d.BLOCK, d.KEPT_BLOCKS, d.TOKEN_SLOTS))
ROTARY_PAIRS, NORM_EPS, TIE_OFFSET = map(tl.constexpr, (d.ROTARY_PAIRS, d.NORM_EPS, d.TIE_OFFSET))
QK_SCALE = tl.constexpr(d.HEAD_DIM**-0.5 * LOG2_E)
SCORE_SCALE = tl.constexpr(d.INDEX_DIM**-0.5)
