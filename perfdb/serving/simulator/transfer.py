"""The time to send a prompt's cache from a replica that prefills to one that decodes."""

from perfdb.serving.deployment import Deployment

HANDSHAKE_MS = 1.0  # the two sides agree on the blocks before any is sent; assumed, not measured


def transfer_ms(deployment: Deployment, tokens: int) -> float:
    """Each GPU sends or receives its own share at once, so the side with the larger share sets the time.

    Pools that fit in one domain of the fast link use it, and others the network. Transfers do not contend.
    """
    device = deployment.main.replica.device
    gbps = device.link_gbps if deployment.gpus <= device.link_domain_gpus else device.network_gbps
    share_bytes = max(group.replica.state_bytes(tokens) for group in deployment.groups)
    return HANDSHAKE_MS + share_bytes / (gbps * 1e6)
