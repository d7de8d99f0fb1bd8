from perfdb.ops import find_op

NAME = "ragged_paged_attention"
OP = find_op(NAME)
HEADS = {"num_q_heads": 4, "num_kv_heads": 2, "head_dim": 128, "page_size": 16}
SMALL = HEADS | {"max_num_tokens": 24, "pages_per_seq": 6}
LLAMA = {
    "num_q_heads": 32,
    "num_kv_heads": 8,
    "head_dim": 128,
    "page_size": 128,
    "max_num_tokens": 512,
    "pages_per_seq": 16,
}


def point(**changes):
    return OP.parse_point(SMALL | changes)


def blocks(pages, queries):
    return {"num_kv_pages_per_block": pages, "num_queries_per_block": queries}


def flags(fields):
    return [f"--{name.replace('_', '-')}={value}" for name, value in fields.items()]
