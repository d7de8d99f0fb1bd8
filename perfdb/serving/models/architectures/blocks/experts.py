"""A mixture of experts: a router, routed experts, and perhaps a shared one that every token takes."""

from dataclasses import dataclass

from perfdb.core.errors import PerfDBError
from perfdb.core.names import DEFAULT_DTYPE
from perfdb.model.arrays import Floats
from perfdb.ops.experts.moe import NONGATED_KERNEL, NONGATED_SHAPES
from perfdb.serving.models.architectures.blocks.block import Block, Calls
from perfdb.serving.models.architectures.blocks.mlp import Mlp
from perfdb.serving.models.kernel_calls.calls import Call, Formula, Phase, Table
from perfdb.serving.models.kernel_calls.dispatch import Routing, dispatch, uses_all_to_all
from perfdb.serving.models.kernel_calls.site import Site
from perfdb.serving.models.parallelism import Parallelism
from perfdb.serving.models.weights import Matrix

ROUTING = "power_law_1.01"  # the milder of the tables' two skews; real routers are not even
AFTER_DISPATCH = {"prefill": "moe_context", "decode": "moe_generation"}  # kernels that follow an all-to-all
MAYBE_UNGATED = "NVIDIA's moe rows of this very shape time experts without a gate, which do a third less work"
OTHER_FP8 = {"fp8": "fp8_block", "fp8_block": "fp8"}
MAX_OVERLAPPED_TOKENS = 256  # up to this many, engines run the shared expert on a stream of its own


@dataclass(frozen=True, kw_only=True)
class Experts(Block):
    module: str = "mlp"
    count: int
    topk: int
    width: int
    is_gated: bool = True
    shared: Mlp | None = None
    latent: int = 0  # if not 0, tokens are narrowed to this width for the routed experts

    def __post_init__(self) -> None:
        if self.topk > self.count:
            raise PerfDBError(f"the config routes a token to {self.topk} experts, but has only {self.count}")

    @property
    def token_width(self) -> int:
        return self.latent or self.hidden

    @property
    def routed_module(self) -> str:
        return f"{self.module}.experts"

    def matrices(self, split: Parallelism) -> list[Matrix]:
        width, count = self.width // split.moe_tp_size, self.count // split.moe_ep_size
        module = self.routed_module
        return [
            *self._around_experts(),
            Matrix("experts", "experts", module, (1 + self.is_gated) * width, self.token_width, count, False),
            Matrix("experts_down", "experts", module, self.token_width, width, count, False),
            *(self.shared.matrices(split) if self.shared else ()),
        ]

    def split_fault(self, split: Parallelism) -> str | None:
        if split.moe_tp_size * split.moe_ep_size != split.stage_gpus:
            return (
                f"moe_tp_size {split.moe_tp_size} x moe_ep_size {split.moe_ep_size} must equal "
                f"tp_size x attention_dp_size, which is {split.stage_gpus}"
            )
        if self.count % split.moe_ep_size:
            return f"the model's {self.count} experts do not divide evenly by moe_ep_size {split.moe_ep_size}"
        if self.width % split.moe_tp_size:
            return (
                f"an expert's width, {self.width}, does not divide evenly by moe_tp_size {split.moe_tp_size}"
            )
        return None

    def transform_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        yield from (site.gemm(matrix, tokens) for matrix in self._around_experts())
        split = site.parallelism
        table = self.table(site, phase)
        shape = {"moe_tp_size": split.moe_tp_size, "moe_ep_size": split.moe_ep_size, **dict(table.dimensions)}
        yield Call(
            "experts", table, {"num_tokens": tokens * split.attention_dp_size, **shape}, is_pooled=True
        )
        if self.shared:
            yield from self._shared_calls(self.shared, site, tokens, phase)
            yield site.elementwise(3 * tokens * self.hidden)  # adding its output

    def exchange_calls(self, site: Site, tokens: Floats, phase: Phase) -> Calls:
        """Attention ranks pool their tokens before the experts and part them after, with no all-reduce."""
        if site.parallelism.attention_dp_size == 1:
            return super().exchange_calls(site, tokens, phase)
        routing = Routing(self.token_width, self.topk, self.count, site.formats["experts"].dtype)
        return (call._replace(is_pooled=True) for call in dispatch(site, routing, tokens, phase))

    def table(self, site: Site, phase: Phase) -> Table:
        """Returns the rows that price the routed experts.

        FP8 halves both the bytes and the time of the arithmetic. Rows that are far slower than 16-bit ones
        timed a kernel that nobody would serve with, so those of the other FP8 format stand in.
        """
        table = site.table_for_weights("experts", lambda dtype: self._table(site, phase, dtype))
        dtype = dict(table.labels)["moe_dtype"]
        if dtype not in OTHER_FP8 or not site.tables.has(table):
            return table
        suspect = (
            f"the moe rows of {dtype} are suspect, as they take far longer than those of {DEFAULT_DTYPE}"
        )
        stand_in = self._table(site, phase, OTHER_FP8[dtype])
        return site.first_with_rows(
            table._replace(baseline=(("moe_dtype", DEFAULT_DTYPE),)),
            stand_in._replace(warning=f"{suspect}; those of {OTHER_FP8[dtype]} stand in"),
            table._replace(warning=suspect),
        )

    def _around_experts(self) -> list[Matrix]:
        """Returns the router and any projections around the experts, which every GPU holds whole."""
        router = Matrix("router", "router", f"{self.module}.gate", self.count, self.hidden)
        narrow = self.dense("experts_narrow", "fc1_latent_proj", self.latent, self.hidden)
        widen = self.dense("experts_widen", "fc2_latent_proj", self.hidden, self.latent)
        return [router, narrow, widen] if self.latent else [router]

    def _table(self, site: Site, phase: Phase, dtype: str) -> Table:
        """Only TensorRT-LLM's tables name the kernel of experts without a gate. Others show it by shape."""
        sizes = {
            "hidden_size": self.token_width,
            "inter_size": self.width,
            "topk": self.topk,
            "num_experts": self.count,
        }
        table = Table("moe", (("moe_dtype", dtype),), (("distribution", ROUTING),), tuple(sizes.items()))
        ungated = table._replace(kernel=NONGATED_KERNEL)
        is_ungated_shape = (self.token_width, self.width) in NONGATED_SHAPES
        has_unnamed_rows = (
            is_ungated_shape and not site.tables.has(ungated) and site.tables.has_dimensions(table)
        )
        if not self.is_gated:
            return table if has_unnamed_rows else ungated._replace(owner="any_engine")
        after_dispatch = table._replace(op_name=AFTER_DISPATCH[phase])
        if uses_all_to_all(site.device, site.parallelism) and site.tables.has(after_dispatch):
            return after_dispatch
        return table._replace(not_kernel=NONGATED_KERNEL, warning=MAYBE_UNGATED if has_unnamed_rows else "")

    def _shared_calls(self, shared: Mlp, site: Site, tokens: Floats, phase: Phase) -> Calls:
        """Beside the routed experts it adds no launches, but its weights still take their share of memory."""
        is_beside = (tokens <= MAX_OVERLAPPED_TOKENS) * float(phase == "decode")
        for call in shared.transform_calls(site, tokens, phase):
            if isinstance(call, Call):
                yield call._replace(repeats=1 - is_beside)
            else:
                yield call._replace(latency_ms=call.latency_ms * (1 - is_beside))
        read = sum(site.formats[m.name].bytes(m.n, m.k) for m in shared.matrices(site.parallelism))
        yield Formula("shared_expert_overlapped", is_beside * site.streaming_ms(read))
