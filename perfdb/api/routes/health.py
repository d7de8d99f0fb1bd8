"""Whether the service can reach its database."""

from fastapi import APIRouter

from perfdb.api.inputs import Db

router = APIRouter(tags=["operations"])


@router.get("/healthz")
def get_health(db: Db) -> dict[str, str]:
    with db.store.read() as reader:
        reader.revision()
    return {"status": "ok"}
