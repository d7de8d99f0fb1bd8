"""perfdb's MLA decode as an attention back end of vLLM, which `--attention-backend CUSTOM` chooses.

Every vLLM that is installed beside perfdb imports this module, so it imports nothing. The back end is
registered by name, and vLLM loads it only if it is chosen.
"""

BACKEND = "perfdb.vllm_plugin.backend.PerfdbMLABackend"


def register() -> None:
    """The entry point, which vLLM calls in each of its processes. CUSTOM stays with whoever has it."""
    from vllm.logger import init_logger
    from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

    custom = AttentionBackendEnum.CUSTOM
    if not custom.is_overridden():
        register_backend(custom, BACKEND)
    elif custom.get_path() != BACKEND:
        init_logger(f"vllm.{__name__}").info(
            "The CUSTOM attention back end stays %s. For perfdb's, set VLLM_PLUGINS=perfdb.",
            custom.get_path(),
        )
