BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0003');
CREATE TABLE blocks (
	name TEXT NOT NULL, 
	first_id BIGINT NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (name, first_id)
);
CREATE TABLE calibrations (
	name TEXT NOT NULL, 
	stored_at TEXT NOT NULL, 
	calibration TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE holdings (
	part_id INTEGER NOT NULL, 
	run_id TEXT NOT NULL, 
	PRIMARY KEY (part_id, run_id), 
	FOREIGN KEY(part_id) REFERENCES parts (id), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "holdings" VALUES(1,'09f7225d8c1047f29450b084ae9a592b');
INSERT INTO "holdings" VALUES(2,'1095bddf105f48f39b0ec20b34da526c');
INSERT INTO "holdings" VALUES(3,'32c0be3b053842ef93dd3951da16b378');
INSERT INTO "holdings" VALUES(4,'54c9d17ae81a4c3ca1719c87bf02c989');
INSERT INTO "holdings" VALUES(5,'6fb4e59ec80143e2b3f08db149eb4de3');
INSERT INTO "holdings" VALUES(6,'db580bf37680447895de0da6df040dac');
INSERT INTO "holdings" VALUES(7,'6428ddc8ff7c45f9a154944ddbd51a18');
CREATE TABLE measurements (
	id INTEGER NOT NULL, 
	part_id INTEGER NOT NULL, 
	shape TEXT NOT NULL, 
	latency_ms DOUBLE, 
	status TEXT NOT NULL, 
	is_trial BOOLEAN NOT NULL, 
	config TEXT, 
	record_id TEXT, 
	details TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "measurements" VALUES(1,1,'16,1,16,1,0,0,0,0,0',0.007,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(2,1,'16,1,32,1,0,0,0,0,0',0.007,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(3,1,'16,1,64,1,0,0,0,0,0',0.007,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(4,2,'16,1,16,1,0,0,0,0,0',7.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(5,2,'16,1,32,1,0,0,0,0,0',7.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(6,2,'16,1,64,1,0,0,0,0,0',7.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(7,3,'16,1,16,1,0,0,0,0,0',7.1,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(8,3,'16,1,32,1,0,0,0,0,0',7.1,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(9,3,'16,1,64,1,0,0,0,0,0',7.1,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(10,4,'16,1,16,1,0,0,0,0,0',1.0e-05,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(11,4,'16,1,32,1,0,0,0,0,0',1.0e-05,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(12,4,'16,1,64,1,0,0,0,0,0',1.0e-05,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(13,5,'16,1,16,1,0,0,0,0,0',7.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(14,5,'16,1,32,1,0,0,0,0,0',7.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(15,5,'16,1,64,1,0,0,0,0,0',7.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(16,6,'16,1,16,1,0,0,0,0,0',7000.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(17,6,'16,1,32,1,0,0,0,0,0',7000.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(18,6,'16,1,64,1,0,0,0,0,0',7000.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(19,7,'16,1,16,1,0,0,0,0,0',7.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(20,7,'16,1,32,1,0,0,0,0,0',7.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(21,7,'16,1,64,1,0,0,0,0,0',7.0,'ok',0,NULL,NULL,NULL);
CREATE TABLE models (
	series_id INTEGER NOT NULL, 
	method TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	arrays BLOB NOT NULL, 
	PRIMARY KEY (series_id, method), 
	FOREIGN KEY(series_id) REFERENCES series (id)
);
CREATE TABLE "parts" (
	id INTEGER NOT NULL, 
	run_id TEXT NOT NULL, 
	series_id INTEGER NOT NULL, 
	size_names TEXT NOT NULL, 
	spelling TEXT NOT NULL, 
	header TEXT NOT NULL, 
	rows BIGINT NOT NULL, 
	trials BIGINT NOT NULL, 
	unusable BIGINT NOT NULL, 
	standing TEXT NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(run_id) REFERENCES runs (id), 
	FOREIGN KEY(series_id) REFERENCES series (id)
);
INSERT INTO "parts" VALUES(1,'09f7225d8c1047f29450b084ae9a592b',1,'["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"undone","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',3,0,0,'active');
INSERT INTO "parts" VALUES(2,'1095bddf105f48f39b0ec20b34da526c',1,'["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"undone","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',3,0,0,'active');
INSERT INTO "parts" VALUES(3,'32c0be3b053842ef93dd3951da16b378',1,'["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"undone","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',3,0,0,'active');
INSERT INTO "parts" VALUES(4,'54c9d17ae81a4c3ca1719c87bf02c989',2,'["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"seconds","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',3,0,0,'active');
INSERT INTO "parts" VALUES(5,'6fb4e59ec80143e2b3f08db149eb4de3',3,'["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"versions","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',3,0,0,'active');
INSERT INTO "parts" VALUES(6,'db580bf37680447895de0da6df040dac',4,'["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"versions","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"2"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',3,0,0,'active');
INSERT INTO "parts" VALUES(7,'6428ddc8ff7c45f9a154944ddbd51a18',5,'["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"sound","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',3,0,0,'active');
CREATE TABLE runs (
	id TEXT NOT NULL, 
	stored_at TEXT NOT NULL, 
	provenance TEXT NOT NULL, 
	retracted BOOLEAN NOT NULL, position BIGINT DEFAULT '0' NOT NULL, confirmed BOOLEAN DEFAULT 0 NOT NULL, supersedes BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES('09f7225d8c1047f29450b084ae9a592b','2027-01-02T08:42:07+00:00','{"file":"undone-0.007.csv","sha256":"5d5dcd22fe04389754ff3ee994f64d9fcecec457ed9cf757f9c426f803c1820c"}',0,1,0,0);
INSERT INTO "runs" VALUES('1095bddf105f48f39b0ec20b34da526c','2027-01-02T08:42:08+00:00','{"file":"undone-7.0.csv","sha256":"72534424833203471f84f0863d489c8501dd0ea1e1af58d9d7392b7f2821049c"}',0,2,0,0);
INSERT INTO "runs" VALUES('32c0be3b053842ef93dd3951da16b378','2027-01-02T08:42:08+00:00','{"file":"undone-7.1.csv","sha256":"9407403951b60fd0cd69c25eba77e66ee2f63825f05cb8f35d888b6dcf2b7002"}',0,3,0,0);
INSERT INTO "runs" VALUES('54c9d17ae81a4c3ca1719c87bf02c989','2027-01-02T08:42:08+00:00','{"file":"seconds.csv","sha256":"ddba40bdda081ca8f9d8a82e03e8f562cb8c262cbbf2fc7e35b5567c04dfc0a7"}',0,4,0,0);
INSERT INTO "runs" VALUES('6fb4e59ec80143e2b3f08db149eb4de3','2027-01-02T08:42:08+00:00','{"file":"ms.csv","sha256":"c90085dcfb8a7ce32c33c03f7a72a401d1cb04b5c147260a972298e2dfbaed8f"}',0,5,0,0);
INSERT INTO "runs" VALUES('db580bf37680447895de0da6df040dac','2027-01-02T08:42:08+00:00','{"file":"us.csv","sha256":"368239213c330c326bb2ba5c28124e7875be29be8d2a985750f10e04e2d9ed29"}',0,6,0,0);
INSERT INTO "runs" VALUES('6428ddc8ff7c45f9a154944ddbd51a18','2027-01-02T08:42:08+00:00','{"file":"sound.csv","sha256":"2c7067ddb7dcb563126b517ad86a1bbcc08cf59c577afbcb25512e9070c11d77"}',0,7,0,0);
INSERT INTO "runs" VALUES('f32a454183f54786bb1f75b24c3e8514','2027-01-02T08:42:08+00:00','{"file":"E=128,N=768,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128].json","sha256":"aca39cf0fa93f063b1e2a5c0e01de100a1bfe542cb7cbac25e2e9563707230af"}',0,8,0,0);
INSERT INTO "runs" VALUES('78d42b02574b4076bc3f321a36355838','2027-01-02T08:42:08+00:00','{"file":"E=128,N=768,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128, 128].json","sha256":"1608083d786b419a7e95c4dd166c39569f2019414b3b06953246efb49a6734f6"}',0,9,0,0);
CREATE TABLE series (
	id INTEGER NOT NULL, 
	identity_sha256 TEXT NOT NULL, 
	fields TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (identity_sha256)
);
INSERT INTO "series" VALUES(1,'ec91f635b1d818cc4957e103d39c5541ac6d8a8402df6999f899eda78a8a142c','{"framework": "VLLM", "version": "1", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "undone", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}',5);
INSERT INTO "series" VALUES(2,'d29e63b38a5cb991593db87fa1c6337eef6a9326b1a0790719d66f1aa0f87769','{"framework": "VLLM", "version": "1", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "seconds", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}',7);
INSERT INTO "series" VALUES(3,'b548387d7cc71294b35ee1db4129e4ab81fff406350ad554bfec9257a473cc8c','{"framework": "VLLM", "version": "1", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "versions", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}',8);
INSERT INTO "series" VALUES(4,'54a3e341d260eb9edc9bd9d14d1699e029954976715b2c0677416573de5479da','{"framework": "VLLM", "version": "2", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "versions", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}',9);
INSERT INTO "series" VALUES(5,'a496a2da204cfbdfb7ef4c6a1ab086073e5bacc65d193ad9d58c1a73c1c4aae0','{"framework": "VLLM", "version": "1", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "sound", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}',10);
CREATE TABLE state (
	id INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	bundle_digest TEXT, indexed_id BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "state" VALUES(1,12,NULL,0);
CREATE TABLE "tuned_tables" (
	id INTEGER NOT NULL, 
	op_name TEXT NOT NULL, 
	device TEXT NOT NULL, 
	entries TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	"key" TEXT DEFAULT '{}' NOT NULL, 
	PRIMARY KEY (id), 
	CONSTRAINT fk_tuned_tables_run_id FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "tuned_tables" VALUES(1,'moe','NVIDIA H200','[{"E": 128, "N": 768, "num_tokens": 1, "BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 3}]','f32a454183f54786bb1f75b24c3e8514','{"E":"128","N":"768","block_shape":"128,128","device_name":"NVIDIA_H200","dtype":"fp8_w8a8"}');
INSERT INTO "tuned_tables" VALUES(2,'moe','NVIDIA H200','[{"E": 128, "N": 768, "num_tokens": 1, "BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 3}]','78d42b02574b4076bc3f321a36355838','{"E":"128","N":"768","block_shape":"128,128","device_name":"NVIDIA_H200","dtype":"fp8_w8a8"}');
CREATE INDEX ix_measurements_part_id ON measurements (part_id);
CREATE UNIQUE INDEX ix_measurements_record_id ON measurements (record_id) WHERE record_id IS NOT NULL;
CREATE INDEX ix_parts_series_id ON parts (series_id);
CREATE INDEX ix_parts_run_id ON parts (run_id);
CREATE INDEX ix_holdings_run_id ON holdings (run_id);
COMMIT;
