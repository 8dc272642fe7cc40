"""Make a Feast repository with one feature view for each entity, and write their values to Redis."""

import json
from datetime import UTC, datetime

import pandas as pd
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Float64, Int64, String
from protocol import FOLDER, SETTINGS, report

CONFIGURATION = {
    "project": "payments",
    "provider": "local",
    "registry": {"path": str(FOLDER / "registry.db"), "cache_mode": "thread", "cache_ttl_seconds": 3600},
    "online_store": {"type": "redis", "connection_string": SETTINGS["redis"]},
    "entity_key_serialization_version": 3,
}
(FOLDER / "feature_store.yaml").write_text(json.dumps(CONFIGURATION))
store = FeatureStore(str(FOLDER))

for key, path in SETTINGS["tables"].items():
    table = pd.read_parquet(path)
    fields = [Field(name=name, dtype=Int64 if "_count_" in name else Float64) for name in table.columns.drop(key)]
    entity = Entity(name=key, value_type=ValueType.STRING)
    source = FileSource(name=key, path=path, timestamp_field="ts")
    view = FeatureView(name=key, entities=[entity], schema=[Field(name=key, dtype=String), *fields], source=source)
    store.apply([entity, view])
    store.write_to_online_store(key, table.assign(ts=datetime.now(UTC)))
report(None)
