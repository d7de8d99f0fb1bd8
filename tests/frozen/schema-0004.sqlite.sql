BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0004');
CREATE TABLE blocks (
	name TEXT NOT NULL, 
	first_id BIGINT NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (name, first_id)
);
INSERT INTO "blocks" VALUES('part',0,X'11000000000000000700000000000000FFFFFFFFFFFFFFFF05000000000000000100000000000000020000000000000006000000000000000300000000000000040000000000000028B52FFD20118900000001010102020303030304040405050606');
INSERT INTO "blocks" VALUES('is_detail',0,X'11000000000000000200000000000000FFFFFFFFFFFFFFFF000000000000000028B52FFD201145000010000101001DC002');
INSERT INTO "blocks" VALUES('size:num_heads',0,X'11000000000000000600000000000000FFFFFFFFFFFFFFFF2000000000000000400000000000000010000000000000008000000000000000080000000000000028B52FFD20118900000001020302040505050501020302040102');
INSERT INTO "blocks" VALUES('size:batch_size',0,X'11000000000000000300000000000000FFFFFFFFFFFFFFFF0100000000000000020000000000000028B52FFD20118900000001010102020101010101010102020101');
INSERT INTO "blocks" VALUES('size:isl',0,X'11000000000000000500000000000000FFFFFFFFFFFFFFFF010000000000000010000000000000004000000000000000800000000000000028B52FFD20118900000001010101010102030401010101010101');
INSERT INTO "blocks" VALUES('size:tp_size',0,X'11000000000000000500000000000000FFFFFFFFFFFFFFFF040000000000000002000000000000000800000000000000010000000000000028B52FFD20118900000001020302040404040401020302040102');
INSERT INTO "blocks" VALUES('size:step',0,X'11000000000000000200000000000000FFFFFFFFFFFFFFFF000000000000000028B52FFD201145000010000101001DC002');
INSERT INTO "blocks" VALUES('size:page_size',0,X'11000000000000000200000000000000FFFFFFFFFFFFFFFF400000000000000028B52FFD20118900000000000000000101010100000000000000');
INSERT INTO "blocks" VALUES('size:query_len',0,X'11000000000000000200000000000000FFFFFFFFFFFFFFFF010000000000000028B52FFD20118900000000000000000101010100000000000000');
INSERT INTO "blocks" VALUES('size:max_kv_len',0,X'11000000000000000200000000000000FFFFFFFFFFFFFFFF000000000000000028B52FFD20118900000000000000000000000001010101010101');
INSERT INTO "blocks" VALUES('size:kv_len_std',0,X'11000000000000000200000000000000FFFFFFFFFFFFFFFF000000000000000028B52FFD20118900000000000000000000000001010101010101');
INSERT INTO "blocks" VALUES('size:mean_keys',0,X'11000000000000000200000000000000FFFFFFFFFFFFFFFF000000000000000028B52FFD20118900000000000000000000000001010101010101');
INSERT INTO "blocks" VALUES('size:score_tiles',0,X'11000000000000000200000000000000FFFFFFFFFFFFFFFF000000000000000028B52FFD20118900000000000000000000000001010101010101');
CREATE TABLE calibrations (
	name TEXT NOT NULL, 
	stored_at TEXT NOT NULL, 
	calibration TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "calibrations" VALUES('prod','2026-12-25T16:59:43+00:00','{"caveats":[],"comparisons":[{"after_ms":33.472363772965764,"before_ms":26.765671246044803,"figure":"ttft_p50_ms","measured_ms":33.457089057556004,"result":"result 1"},{"after_ms":39.195368786331166,"before_ms":31.65675064797233,"figure":"ttft_p90_ms","measured_ms":39.57093830996541,"result":"result 1"},{"after_ms":5.535649283116376,"before_ms":4.430550451719195,"figure":"tpot_ms","measured_ms":5.538188064648994,"result":"result 1"}],"constants":{"accept_ms":0,"attention_scale":1.0042579529122717,"decode_scale":1.2547989463499154,"expert_launch_ms":0.35,"gap_ms":0.657,"launch_lead_ms":1000000.0,"launch_ms":0.4,"mixed_scale":1,"piecewise_launch_ms":0,"prefill_scale":1.1734231023432096,"prompt_attention_scale":1.1734231023432096,"recurrent_launch_ms":0,"request_ms":9.781220704277482,"send_us":32.7,"sequence_us":32.7,"shared_scale":1,"step_ms":2.0515933844435823,"sync_us":0.742,"tokenize_us":1.56},"curves":{"prefill":{"factors":[1.0692506868386047,1.0689579223633519,1.0678229296300856,1.0637857943797497,1.0527529393840829,1.0350591982165875,1.0194975980854013,1.0100512942406727,1.005065711157889,1.0025379388899307,1.0012696072535232,1.0006348834279943],"measured":[],"sizes":[16,32,64,128,256,512,1024,2048,4096,8192,16384,32768]}},"default_constants":{"accept_ms":0,"attention_scale":1.0,"decode_scale":1.0,"expert_launch_ms":0.35,"gap_ms":0.657,"launch_lead_ms":1000000.0,"launch_ms":0.4,"mixed_scale":1,"piecewise_launch_ms":0,"prefill_scale":1.0,"prompt_attention_scale":1.0,"recurrent_launch_ms":0,"request_ms":7,"send_us":32.7,"sequence_us":32.7,"shared_scale":1,"step_ms":1.5,"sync_us":0.742,"tokenize_us":1.56},"deployment":{"acceptance_length":1.0,"attention_dp_size":1,"block_size":64,"chunked_prefill":true,"device":"NVIDIA H200","framework":"vllm","gemm_dtype":"bfloat16","ignore_eos":true,"kv_cache_dtype":"bfloat16","max_graph_tokens":512,"max_num_batched_tokens":8192,"max_num_seqs":1024,"memory_fraction":0.9928469241773963,"mixed_chunk":true,"model":"meta-llama/Llama-3.1-8B","overlap_scheduling":true,"pp_size":1,"prefix_caching":true,"speculative_tokens":0,"tp_size":1,"version":"1.0"},"error_after_pct":0.3468668125885088,"error_before_pct":20.0,"name":"prod","prior":"tables","settings":{},"tpot_range":[0.9413602345296377,1.062292588235005],"ttft_range":[0.8867370600113919,1.1277300172693279],"warnings":[]}');
CREATE TABLE holdings (
	part_id INTEGER NOT NULL, 
	run_id TEXT NOT NULL, 
	PRIMARY KEY (part_id, run_id), 
	FOREIGN KEY(part_id) REFERENCES parts (id), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "holdings" VALUES(1,'3dbc7be8c1864dd38dbaaf58e6d67933');
INSERT INTO "holdings" VALUES(2,'506e20ba82134e878ac6847461532f73');
INSERT INTO "holdings" VALUES(3,'1b594a9d2a4e4640a38c7ba3be4287e6');
INSERT INTO "holdings" VALUES(4,'894a6814448b4a5eaa8c1ec5caec33e6');
INSERT INTO "holdings" VALUES(5,'3dbc7be8c1864dd38dbaaf58e6d67933');
INSERT INTO "holdings" VALUES(5,'ca271e2ca78340df9165b28c219fad16');
INSERT INTO "holdings" VALUES(6,'1b594a9d2a4e4640a38c7ba3be4287e6');
INSERT INTO "holdings" VALUES(1,'5fa85af1793f4e899bea5002f37f08a4');
INSERT INTO "holdings" VALUES(5,'5fa85af1793f4e899bea5002f37f08a4');
INSERT INTO "holdings" VALUES(2,'5fa85af1793f4e899bea5002f37f08a4');
INSERT INTO "holdings" VALUES(7,'9b7e5f39d006427b8b364fbc6ebd59ed');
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
INSERT INTO "measurements" VALUES(1,5,'32,1,1,4,0',5.02351999282836914062e-01,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(2,5,'64,1,1,2,0',0.458026647567749,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(3,5,'16,1,1,8,0',3.28677336374918638295e-01,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(4,1,'64,2,1,2,0',4.97984011967976869517e-01,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(5,1,'128,2,1,1,0',5.586986541748046875e-01,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(6,2,'8,1,1,1,0,64,1',0.010208,'ok',0,'{"block_h":16,"block_n":64,"num_kv_splits":1,"num_stages":3,"num_warps":4}','262f3fb3f879486d874283a8917307d9','{"measured_at":"2026-12-25T11:49:02+00:00","memory_clock_mhz":2619,"relative_error":0.0,"samples":300,"settled":false,"sm_clock_mhz":1980,"spread":0.11599,"throttle":[]}');
INSERT INTO "measurements" VALUES(7,2,'8,1,16,1,0,64,1',0.010368,'ok',0,'{"block_h":16,"block_n":64,"num_kv_splits":1,"num_stages":3,"num_warps":4}','d8df3735279f4a4b8d3ba94f0754ae8d','{"measured_at":"2026-12-25T11:49:02+00:00","memory_clock_mhz":2619,"relative_error":0.002267,"samples":300,"settled":false,"sm_clock_mhz":1980,"spread":0.11728,"throttle":[]}');
INSERT INTO "measurements" VALUES(8,2,'8,1,64,1,0,64,1',0.010496,'ok',0,'{"block_h":16,"block_n":64,"num_kv_splits":1,"num_stages":3,"num_warps":4}','1fd67eb1fcb340f29016064348e28900','{"measured_at":"2026-12-25T11:49:02+00:00","memory_clock_mhz":2619,"relative_error":0.002349,"samples":300,"settled":false,"sm_clock_mhz":1980,"spread":0.10671,"throttle":[]}');
INSERT INTO "measurements" VALUES(9,2,'8,1,128,1,0,64,1',0.01248,'ok',0,'{"block_h":16,"block_n":64,"num_kv_splits":2,"num_stages":3,"num_warps":4}','26cd1982703c41efbe7764c24d1f8218','{"measured_at":"2026-12-25T11:49:03+00:00","memory_clock_mhz":2619,"relative_error":0.002575,"samples":300,"settled":false,"sm_clock_mhz":1980,"spread":0.08974,"throttle":[]}');
INSERT INTO "measurements" VALUES(10,6,'32,1,1,4,0,0,0,0,0',0.653057599067688,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(11,6,'64,1,1,2,0,0,0,0,0',5.95434641838073708264e-01,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(12,6,'16,1,1,8,0,0,0,0,0',4.27280537287394235335e-01,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(13,3,'64,2,1,2,0,0,0,0,0',0.64737921555837,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(14,3,'128,2,1,1,0,0,0,0,0',7.26308250427246115954e-01,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(15,4,'32,1,1,4,0,0,0,0,0',9.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(16,4,'64,1,1,2,0,0,0,0,0',9.0,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(17,7,'8,1,1,1,0,64,1,0,0,0,0',1.0e-06,'ok',0,NULL,NULL,NULL);
INSERT INTO "measurements" VALUES(18,7,'8,1,16,1,0,64,1,0,0,0,0',1.0e-06,'ok',0,NULL,NULL,NULL);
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
	FOREIGN KEY(series_id) REFERENCES series (id), 
	FOREIGN KEY(run_id) REFERENCES runs (id)
);
INSERT INTO "parts" VALUES(1,'3dbc7be8c1864dd38dbaaf58e6d67933',1,'["num_heads", "batch_size", "isl", "tp_size", "step"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"vllm_triton_mla","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"0.12.0"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',2,0,0,'active');
INSERT INTO "parts" VALUES(2,'506e20ba82134e878ac6847461532f73',2,'["num_heads", "batch_size", "isl", "tp_size", "step", "page_size", "query_len"]','{"device":"NVIDIA H100 80GB HBM3","framework":"perfdb","kernel_source":"triton","kv_cache_dtype":"bfloat16","mla_dtype":"bfloat16","op_name":"generation_mla","timing":"graph_cold","version":"1"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency", "timing"]',4,0,0,'active');
INSERT INTO "parts" VALUES(3,'1b594a9d2a4e4640a38c7ba3be4287e6',1,'["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"vllm_triton_mla","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"0.12.0"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',2,0,0,'superseded');
INSERT INTO "parts" VALUES(4,'894a6814448b4a5eaa8c1ec5caec33e6',1,'["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"vllm_triton_mla","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"0.12.0"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',2,0,0,'retracted');
INSERT INTO "parts" VALUES(5,'3dbc7be8c1864dd38dbaaf58e6d67933',1,'["num_heads", "batch_size", "isl", "tp_size", "step"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"vllm_triton_mla","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"0.12.0"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',3,0,0,'active');
INSERT INTO "parts" VALUES(6,'1b594a9d2a4e4640a38c7ba3be4287e6',1,'["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"vllm_triton_mla","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"0.12.0"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]',3,0,0,'superseded');
INSERT INTO "parts" VALUES(7,'9b7e5f39d006427b8b364fbc6ebd59ed',3,'["num_heads", "batch_size", "isl", "tp_size", "step", "page_size", "query_len", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]','{"device":"NVIDIA H100 80GB HBM3","framework":"perfdb","kernel_source":"triton","kv_cache_dtype":"bfloat16","mla_dtype":"bfloat16","op_name":"generation_mla","timing":"graph_cold","version":"0.1"}','["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency", "timing"]',2,0,0,'retracted');
CREATE TABLE runs (
	id TEXT NOT NULL, 
	stored_at TEXT NOT NULL, 
	provenance TEXT NOT NULL, 
	retracted BOOLEAN NOT NULL, position BIGINT DEFAULT '0' NOT NULL, confirmed BOOLEAN DEFAULT 0 NOT NULL, supersedes BOOLEAN DEFAULT 0 NOT NULL, too_fast BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES('3dbc7be8c1864dd38dbaaf58e6d67933','2026-12-25T11:52:02+00:00','{"file":"rows.csv","sha256":"f3573f558d0c8b37e84dac667824b17877cfbd3d14897d4be2ec7f297e695d40"}',0,1,1,0,0);
INSERT INTO "runs" VALUES('506e20ba82134e878ac6847461532f73','2026-12-25T11:52:02+00:00','{"cuda":"13.0","driver":"580.178.04","power_limit_w":700.0,"python":"3.12.3","source_sha256":"75ea7e0ed37010c60f797a24a094040a8ff483b3659a8f181ff5912c3f46095f","started":"2026-12-25T11:49:01+00:00","sweep":null,"torch":"2.11.0+cu130","triton":"3.6.0"}',0,2,1,0,0);
INSERT INTO "runs" VALUES('4b54302e4f8d452380d3632f76fd6315','2026-12-25T19:47:01+00:00','{"file": "(a tuned table)", "op_name": "generation_mla", "device": "MetaX, model unknown"}',0,3,1,0,0);
INSERT INTO "runs" VALUES('1b594a9d2a4e4640a38c7ba3be4287e6','2026-12-25T19:47:01+00:00','{"file":"(a data frame)"}',0,4,0,0,0);
INSERT INTO "runs" VALUES('894a6814448b4a5eaa8c1ec5caec33e6','2026-12-25T19:47:01+00:00','{"file":"(a data frame)"}',1,5,0,0,0);
INSERT INTO "runs" VALUES('ca271e2ca78340df9165b28c219fad16','2026-12-25T19:47:01+00:00','{"file":"(a data frame)"}',0,6,0,1,0);
INSERT INTO "runs" VALUES('5fa85af1793f4e899bea5002f37f08a4','2026-12-25T19:47:01+00:00','{"file":"export.csv","sha256":"0a2a87fed8db78d6c97675f7a897ff148696fe3837ce026ac9a2273043c7e4f1"}',0,7,0,1,0);
INSERT INTO "runs" VALUES('9b7e5f39d006427b8b364fbc6ebd59ed','2027-01-02T08:42:10+00:00','{"file":"seconds.csv","sha256":"e82ab71e6fbdd7b40332517a029fc0c127a6cc157e69dcddd0c819f924421c50"}',1,8,0,0,1);
INSERT INTO "runs" VALUES('e73ca30a1fc34d70a756586fcb0287c9','2027-01-02T08:42:10+00:00','{"file":"E=128,N=768,device_name=NVIDIA_H200.json","sha256":"7d8407723f21f261029da780be2872020a0cbfb103ba418700aba24c919cd7cf"}',0,9,0,0,0);
CREATE TABLE series (
	id INTEGER NOT NULL, 
	identity_sha256 TEXT NOT NULL, 
	fields TEXT NOT NULL, 
	revision BIGINT NOT NULL, kernel_sha256 TEXT DEFAULT '' NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (identity_sha256)
);
INSERT INTO "series" VALUES(1,'61a92b9ff75ac1bbf6d0b47c975c26e6d5175a257814a6a34274ae0b6d7e18dd','{"framework": "VLLM", "version": "0.12.0", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "vllm_triton_mla", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}',10,'83c5f2f49223f41966af4f71517849094639eee7e189f19e8121e728c6adb75a');
INSERT INTO "series" VALUES(2,'8d23b9c44cd813d53d7c14ace8320e745c53f07bb2527b9b079412e80174e02e','{"framework": "perfdb", "version": "1", "device": "NVIDIA H100 80GB HBM3", "op_name": "generation_mla", "kernel_source": "triton", "timing": "graph_cold", "mla_dtype": "bfloat16", "kv_cache_dtype": "bfloat16"}',1,'873c16ae2b55119f1a0c70c4cb756760df3562877e85e1df4430360440dcfbc6');
INSERT INTO "series" VALUES(3,'f3c58ba69f198b522b86f3dc1cfd86aa27ad58d2b39a49bfde4db3c41cf6548f','{"framework": "perfdb", "version": "0.1", "device": "NVIDIA H100 80GB HBM3", "op_name": "generation_mla", "kernel_source": "triton", "timing": "graph_cold", "mla_dtype": "bfloat16", "kv_cache_dtype": "bfloat16"}',13,'873c16ae2b55119f1a0c70c4cb756760df3562877e85e1df4430360440dcfbc6');
CREATE TABLE state (
	id INTEGER NOT NULL, 
	revision BIGINT NOT NULL, 
	bundle_digest TEXT, indexed_id BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "state" VALUES(1,14,NULL,16);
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
INSERT INTO "tuned_tables" VALUES(1,'generation_mla','MetaX, model unknown','[{"BS": 1, "L": 2, "num_kv_splits": 8, "num_stages": 2}, {"BS": 1, "L": 4, "num_kv_splits": 4, "num_stages": 2}, {"BS": 1, "L": 8, "num_kv_splits": 8, "num_stages": 2}, {"BS": 1, "L": 16, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 32, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 64, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 128, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 256, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 512, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 1024, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 2048, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 4096, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 8192, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 16384, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 32768, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 65536, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 2, "num_kv_splits": 4, "num_stages": 2}, {"BS": 2, "L": 4, "num_kv_splits": 8, "num_stages": 2}, {"BS": 2, "L": 8, "num_kv_splits": 4, "num_stages": 2}, {"BS": 2, "L": 16, "num_kv_splits": 4, "num_stages": 2}, {"BS": 2, "L": 32, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 64, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 128, "num_kv_splits": 8, "num_stages": 2}, {"BS": 2, "L": 256, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 512, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 1024, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 2048, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 4096, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 8192, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 16384, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 32768, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 65536, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 2, "num_kv_splits": 8, "num_stages": 2}, {"BS": 4, "L": 4, "num_kv_splits": 4, "num_stages": 2}, {"BS": 4, "L": 8, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 16, "num_kv_splits": 8, "num_stages": 2}, {"BS": 4, "L": 32, "num_kv_splits": 13, "num_stages": 2}, {"BS": 4, "L": 64, "num_kv_splits": 4, "num_stages": 2}, {"BS": 4, "L": 128, "num_kv_splits": 8, "num_stages": 2}, {"BS": 4, "L": 256, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 512, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 1024, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 2048, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 4096, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 8192, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 16384, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 32768, "num_kv_splits": 16, "num_stages": 2}, {"BS": 8, "L": 2, "num_kv_splits": 4, "num_stages": 2}, {"BS": 8, "L": 4, "num_kv_splits": 2, "num_stages": 2}, {"BS": 8, "L": 8, "num_kv_splits": 4, "num_stages": 2}, {"BS": 8, "L": 16, "num_kv_splits": 4, "num_stages": 2}, {"BS": 8, "L": 32, "num_kv_splits": 8, "num_stages": 2}, {"BS": 8, "L": 64, "num_kv_splits": 4, "num_stages": 2}, {"BS": 8, "L": 128, "num_kv_splits": 8, "num_stages": 2}, {"BS": 8, "L": 256, "num_kv_splits": 8, "num_stages": 2}, {"BS": 8, "L": 512, "num_kv_splits": 13, "num_stages": 2}, {"BS": 8, "L": 1024, "num_kv_splits": 13, "num_stages": 2}, {"BS": 8, "L": 2048, "num_kv_splits": 13, "num_stages": 2}, {"BS": 8, "L": 4096, "num_kv_splits": 13, "num_stages": 2}, {"BS": 8, "L": 8192, "num_kv_splits": 13, "num_stages": 2}, {"BS": 8, "L": 16384, "num_kv_splits": 13, "num_stages": 2}, {"BS": 16, "L": 2, "num_kv_splits": 2, "num_stages": 2}, {"BS": 16, "L": 4, "num_kv_splits": 2, "num_stages": 2}, {"BS": 16, "L": 8, "num_kv_splits": 2, "num_stages": 2}, {"BS": 16, "L": 16, "num_kv_splits": 2, "num_stages": 2}, {"BS": 16, "L": 32, "num_kv_splits": 4, "num_stages": 2}, {"BS": 16, "L": 64, "num_kv_splits": 4, "num_stages": 2}, {"BS": 16, "L": 128, "num_kv_splits": 4, "num_stages": 2}, {"BS": 16, "L": 256, "num_kv_splits": 6, "num_stages": 2}, {"BS": 16, "L": 512, "num_kv_splits": 13, "num_stages": 1}, {"BS": 16, "L": 1024, "num_kv_splits": 13, "num_stages": 1}, {"BS": 16, "L": 2048, "num_kv_splits": 13, "num_stages": 1}, {"BS": 16, "L": 4096, "num_kv_splits": 13, "num_stages": 1}, {"BS": 16, "L": 8192, "num_kv_splits": 13, "num_stages": 1}, {"BS": 32, "L": 2, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 4, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 8, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 16, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 32, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 64, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 128, "num_kv_splits": 3, "num_stages": 2}, {"BS": 32, "L": 256, "num_kv_splits": 6, "num_stages": 1}, {"BS": 32, "L": 512, "num_kv_splits": 6, "num_stages": 1}, {"BS": 32, "L": 1024, "num_kv_splits": 6, "num_stages": 1}, {"BS": 32, "L": 2048, "num_kv_splits": 6, "num_stages": 1}, {"BS": 32, "L": 4096, "num_kv_splits": 13, "num_stages": 1}, {"BS": 64, "L": 2, "num_kv_splits": 4, "num_stages": 1}, {"BS": 64, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 64, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 64, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 64, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 64, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 64, "L": 128, "num_kv_splits": 3, "num_stages": 1}, {"BS": 64, "L": 256, "num_kv_splits": 3, "num_stages": 1}, {"BS": 64, "L": 512, "num_kv_splits": 3, "num_stages": 1}, {"BS": 64, "L": 1024, "num_kv_splits": 3, "num_stages": 1}, {"BS": 64, "L": 2048, "num_kv_splits": 3, "num_stages": 1}, {"BS": 64, "L": 2048, "num_kv_splits": 8, "num_stages": 1}, {"BS": 96, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 128, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 256, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 512, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 1024, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 128, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 256, "num_kv_splits": 3, "num_stages": 1}, {"BS": 128, "L": 512, "num_kv_splits": 3, "num_stages": 1}, {"BS": 128, "L": 1024, "num_kv_splits": 3, "num_stages": 1}, {"BS": 256, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 128, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 256, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 512, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 128, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 256, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 128, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 3072, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 3072, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 3072, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 3072, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 3072, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 4096, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 4096, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 4096, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 4096, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 4096, "L": 32, "num_kv_splits": 2, "num_stages": 1}]','4b54302e4f8d452380d3632f76fd6315','{}');
INSERT INTO "tuned_tables" VALUES(2,'moe','NVIDIA H200','[{"E": 128, "N": 768, "num_tokens": 1, "BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1}]','e73ca30a1fc34d70a756586fcb0287c9','{"E":"128","N":"768","device_name":"NVIDIA_H200","framework":"sglang"}');
CREATE INDEX ix_measurements_part_id ON measurements (part_id);
CREATE UNIQUE INDEX ix_measurements_record_id ON measurements (record_id) WHERE record_id IS NOT NULL;
CREATE INDEX ix_parts_run_id ON parts (run_id);
CREATE INDEX ix_parts_series_id ON parts (series_id);
CREATE INDEX ix_holdings_run_id ON holdings (run_id);
CREATE INDEX ix_series_kernel_sha256 ON series (kernel_sha256);
COMMIT;
