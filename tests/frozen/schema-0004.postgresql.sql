SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.blocks (
    name text NOT NULL,
    first_id bigint NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE public.calibrations (
    name text NOT NULL,
    stored_at text NOT NULL,
    calibration text NOT NULL
);
CREATE TABLE public.holdings (
    part_id integer NOT NULL,
    run_id text NOT NULL
);
CREATE TABLE public.measurements (
    id bigint NOT NULL,
    part_id integer NOT NULL,
    shape text NOT NULL,
    latency_ms double precision,
    status text NOT NULL,
    is_trial boolean NOT NULL,
    config text,
    record_id text,
    details text
);
CREATE SEQUENCE public.measurements_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.measurements_id_seq OWNED BY public.measurements.id;
CREATE TABLE public.models (
    series_id integer NOT NULL,
    method text NOT NULL,
    revision bigint NOT NULL,
    arrays bytea NOT NULL
);
CREATE TABLE public.parts (
    id integer NOT NULL,
    run_id text NOT NULL,
    series_id integer NOT NULL,
    size_names text NOT NULL,
    spelling text NOT NULL,
    header text NOT NULL,
    rows bigint NOT NULL,
    trials bigint NOT NULL,
    unusable bigint NOT NULL,
    standing text NOT NULL
);
CREATE SEQUENCE public.parts_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.parts_id_seq OWNED BY public.parts.id;
CREATE TABLE public.runs (
    id text NOT NULL,
    stored_at text NOT NULL,
    provenance text NOT NULL,
    retracted boolean NOT NULL,
    "position" bigint DEFAULT '0'::bigint NOT NULL,
    confirmed boolean DEFAULT false NOT NULL,
    supersedes boolean DEFAULT false NOT NULL,
    too_fast boolean DEFAULT false NOT NULL
);
CREATE TABLE public.series (
    id integer NOT NULL,
    identity_sha256 text NOT NULL,
    fields text NOT NULL,
    revision bigint NOT NULL,
    kernel_sha256 text DEFAULT ''::text NOT NULL
);
CREATE SEQUENCE public.series_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.series_id_seq OWNED BY public.series.id;
CREATE TABLE public.state (
    id integer NOT NULL,
    revision bigint NOT NULL,
    bundle_digest text,
    indexed_id bigint DEFAULT '0'::bigint NOT NULL
);
CREATE TABLE public.tuned_tables (
    id integer NOT NULL,
    op_name text NOT NULL,
    device text NOT NULL,
    entries text NOT NULL,
    run_id text NOT NULL,
    key text DEFAULT '{}'::text NOT NULL
);
CREATE SEQUENCE public.tuned_tables_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.tuned_tables_id_seq OWNED BY public.tuned_tables.id;
ALTER TABLE ONLY public.measurements ALTER COLUMN id SET DEFAULT nextval('public.measurements_id_seq'::regclass);
ALTER TABLE ONLY public.parts ALTER COLUMN id SET DEFAULT nextval('public.parts_id_seq'::regclass);
ALTER TABLE ONLY public.series ALTER COLUMN id SET DEFAULT nextval('public.series_id_seq'::regclass);
ALTER TABLE ONLY public.tuned_tables ALTER COLUMN id SET DEFAULT nextval('public.tuned_tables_id_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('0004');
INSERT INTO public.blocks VALUES ('part', 0, '\x11000000000000000700000000000000ffffffffffffffff05000000000000000100000000000000020000000000000006000000000000000300000000000000040000000000000028b52ffd20118900000001010102020303030304040405050606');
INSERT INTO public.blocks VALUES ('is_detail', 0, '\x11000000000000000200000000000000ffffffffffffffff000000000000000028b52ffd201145000010000101001dc002');
INSERT INTO public.blocks VALUES ('size:num_heads', 0, '\x11000000000000000600000000000000ffffffffffffffff2000000000000000400000000000000010000000000000008000000000000000080000000000000028b52ffd20118900000001020302040505050501020302040102');
INSERT INTO public.blocks VALUES ('size:batch_size', 0, '\x11000000000000000300000000000000ffffffffffffffff0100000000000000020000000000000028b52ffd20118900000001010102020101010101010102020101');
INSERT INTO public.blocks VALUES ('size:isl', 0, '\x11000000000000000500000000000000ffffffffffffffff010000000000000010000000000000004000000000000000800000000000000028b52ffd20118900000001010101010102030401010101010101');
INSERT INTO public.blocks VALUES ('size:tp_size', 0, '\x11000000000000000500000000000000ffffffffffffffff040000000000000002000000000000000800000000000000010000000000000028b52ffd20118900000001020302040404040401020302040102');
INSERT INTO public.blocks VALUES ('size:step', 0, '\x11000000000000000200000000000000ffffffffffffffff000000000000000028b52ffd201145000010000101001dc002');
INSERT INTO public.blocks VALUES ('size:max_kv_len', 0, '\x11000000000000000200000000000000ffffffffffffffff000000000000000028b52ffd20118900000000000000000000000001010101010101');
INSERT INTO public.blocks VALUES ('size:kv_len_std', 0, '\x11000000000000000200000000000000ffffffffffffffff000000000000000028b52ffd20118900000000000000000000000001010101010101');
INSERT INTO public.blocks VALUES ('size:mean_keys', 0, '\x11000000000000000200000000000000ffffffffffffffff000000000000000028b52ffd20118900000000000000000000000001010101010101');
INSERT INTO public.blocks VALUES ('size:score_tiles', 0, '\x11000000000000000200000000000000ffffffffffffffff000000000000000028b52ffd20118900000000000000000000000001010101010101');
INSERT INTO public.blocks VALUES ('size:page_size', 0, '\x11000000000000000200000000000000ffffffffffffffff400000000000000028b52ffd20118900000000000000000101010100000000000000');
INSERT INTO public.blocks VALUES ('size:query_len', 0, '\x11000000000000000200000000000000ffffffffffffffff010000000000000028b52ffd20118900000000000000000101010100000000000000');
INSERT INTO public.calibrations VALUES ('prod', '2026-12-25T16:59:45+00:00', '{"caveats":[],"comparisons":[{"after_ms":33.472363772965764,"before_ms":26.765671246044803,"figure":"ttft_p50_ms","measured_ms":33.457089057556004,"result":"result 1"},{"after_ms":39.195368786331166,"before_ms":31.65675064797233,"figure":"ttft_p90_ms","measured_ms":39.57093830996541,"result":"result 1"},{"after_ms":5.535649283116376,"before_ms":4.430550451719195,"figure":"tpot_ms","measured_ms":5.538188064648994,"result":"result 1"}],"constants":{"accept_ms":0,"attention_scale":1.0042579529122717,"decode_scale":1.2547989463499154,"expert_launch_ms":0.35,"gap_ms":0.657,"launch_lead_ms":1000000.0,"launch_ms":0.4,"mixed_scale":1,"piecewise_launch_ms":0,"prefill_scale":1.1734231023432096,"prompt_attention_scale":1.1734231023432096,"recurrent_launch_ms":0,"request_ms":9.781220704277482,"send_us":32.7,"sequence_us":32.7,"shared_scale":1,"step_ms":2.0515933844435823,"sync_us":0.742,"tokenize_us":1.56},"curves":{"prefill":{"factors":[1.0692506868386047,1.0689579223633519,1.0678229296300856,1.0637857943797497,1.0527529393840829,1.0350591982165875,1.0194975980854013,1.0100512942406727,1.005065711157889,1.0025379388899307,1.0012696072535232,1.0006348834279943],"measured":[],"sizes":[16,32,64,128,256,512,1024,2048,4096,8192,16384,32768]}},"default_constants":{"accept_ms":0,"attention_scale":1.0,"decode_scale":1.0,"expert_launch_ms":0.35,"gap_ms":0.657,"launch_lead_ms":1000000.0,"launch_ms":0.4,"mixed_scale":1,"piecewise_launch_ms":0,"prefill_scale":1.0,"prompt_attention_scale":1.0,"recurrent_launch_ms":0,"request_ms":7,"send_us":32.7,"sequence_us":32.7,"shared_scale":1,"step_ms":1.5,"sync_us":0.742,"tokenize_us":1.56},"deployment":{"acceptance_length":1.0,"attention_dp_size":1,"block_size":64,"chunked_prefill":true,"device":"NVIDIA H200","framework":"vllm","gemm_dtype":"bfloat16","ignore_eos":true,"kv_cache_dtype":"bfloat16","max_graph_tokens":512,"max_num_batched_tokens":8192,"max_num_seqs":1024,"memory_fraction":0.9928469241773963,"mixed_chunk":true,"model":"meta-llama/Llama-3.1-8B","overlap_scheduling":true,"pp_size":1,"prefix_caching":true,"speculative_tokens":0,"tp_size":1,"version":"1.0"},"error_after_pct":0.3468668125885088,"error_before_pct":20.0,"name":"prod","prior":"tables","settings":{},"tpot_range":[0.9413602345296377,1.062292588235005],"ttft_range":[0.8867370600113919,1.1277300172693279],"warnings":[]}');
INSERT INTO public.holdings VALUES (1, '47e94532d1ec450e9abdca9357405384');
INSERT INTO public.holdings VALUES (2, '506e20ba82134e878ac6847461532f73');
INSERT INTO public.holdings VALUES (3, '2714d303c6c9478bbddd86454b79fee7');
INSERT INTO public.holdings VALUES (4, 'e8963c25f3f34056afdc570ef0c31a68');
INSERT INTO public.holdings VALUES (5, '47e94532d1ec450e9abdca9357405384');
INSERT INTO public.holdings VALUES (5, '2ee30dff62c14522bb57a9ef7c57bfd2');
INSERT INTO public.holdings VALUES (6, '2714d303c6c9478bbddd86454b79fee7');
INSERT INTO public.holdings VALUES (1, 'c5661478924540d0974c24c96a846fdd');
INSERT INTO public.holdings VALUES (5, 'c5661478924540d0974c24c96a846fdd');
INSERT INTO public.holdings VALUES (2, 'c5661478924540d0974c24c96a846fdd');
INSERT INTO public.holdings VALUES (7, '331469e7b9e241dd844ece3ee2f9f296');
INSERT INTO public.measurements VALUES (4, 1, '64,2,1,2,0', 0.49798401196797687, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (5, 1, '128,2,1,1,0', 0.5586986541748047, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (6, 2, '8,1,1,1,0,64,1', 0.010208, 'ok', false, '{"block_h":16,"block_n":64,"num_kv_splits":1,"num_stages":3,"num_warps":4}', '262f3fb3f879486d874283a8917307d9', '{"measured_at":"2026-12-25T11:49:02+00:00","memory_clock_mhz":2619,"relative_error":0.0,"samples":300,"settled":false,"sm_clock_mhz":1980,"spread":0.11599,"throttle":[]}');
INSERT INTO public.measurements VALUES (7, 2, '8,1,16,1,0,64,1', 0.010368, 'ok', false, '{"block_h":16,"block_n":64,"num_kv_splits":1,"num_stages":3,"num_warps":4}', 'd8df3735279f4a4b8d3ba94f0754ae8d', '{"measured_at":"2026-12-25T11:49:02+00:00","memory_clock_mhz":2619,"relative_error":0.002267,"samples":300,"settled":false,"sm_clock_mhz":1980,"spread":0.11728,"throttle":[]}');
INSERT INTO public.measurements VALUES (8, 2, '8,1,64,1,0,64,1', 0.010496, 'ok', false, '{"block_h":16,"block_n":64,"num_kv_splits":1,"num_stages":3,"num_warps":4}', '1fd67eb1fcb340f29016064348e28900', '{"measured_at":"2026-12-25T11:49:02+00:00","memory_clock_mhz":2619,"relative_error":0.002349,"samples":300,"settled":false,"sm_clock_mhz":1980,"spread":0.10671,"throttle":[]}');
INSERT INTO public.measurements VALUES (9, 2, '8,1,128,1,0,64,1', 0.01248, 'ok', false, '{"block_h":16,"block_n":64,"num_kv_splits":2,"num_stages":3,"num_warps":4}', '26cd1982703c41efbe7764c24d1f8218', '{"measured_at":"2026-12-25T11:49:03+00:00","memory_clock_mhz":2619,"relative_error":0.002575,"samples":300,"settled":false,"sm_clock_mhz":1980,"spread":0.08974,"throttle":[]}');
INSERT INTO public.measurements VALUES (13, 3, '64,2,1,2,0,0,0,0,0', 0.64737921555837, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (14, 3, '128,2,1,1,0,0,0,0,0', 0.7263082504272461, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (15, 4, '32,1,1,4,0,0,0,0,0', 9, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (16, 4, '64,1,1,2,0,0,0,0,0', 9, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (1, 5, '32,1,1,4,0', 0.5023519992828369, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (2, 5, '64,1,1,2,0', 0.458026647567749, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (3, 5, '16,1,1,8,0', 0.32867733637491864, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (10, 6, '32,1,1,4,0,0,0,0,0', 0.653057599067688, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (11, 6, '64,1,1,2,0,0,0,0,0', 0.5954346418380737, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (12, 6, '16,1,1,8,0,0,0,0,0', 0.42728053728739424, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (17, 7, '8,1,1,1,0,64,1,0,0,0,0', 1e-06, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (18, 7, '8,1,16,1,0,64,1,0,0,0,0', 1e-06, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.parts VALUES (6, '2714d303c6c9478bbddd86454b79fee7', 1, '["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"vllm_triton_mla","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"0.12.0"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 3, 0, 0, 'superseded');
INSERT INTO public.parts VALUES (3, '2714d303c6c9478bbddd86454b79fee7', 1, '["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"vllm_triton_mla","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"0.12.0"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 2, 0, 0, 'superseded');
INSERT INTO public.parts VALUES (4, 'e8963c25f3f34056afdc570ef0c31a68', 1, '["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"vllm_triton_mla","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"0.12.0"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 2, 0, 0, 'retracted');
INSERT INTO public.parts VALUES (1, '47e94532d1ec450e9abdca9357405384', 1, '["num_heads", "batch_size", "isl", "tp_size", "step"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"vllm_triton_mla","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"0.12.0"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 2, 0, 0, 'active');
INSERT INTO public.parts VALUES (5, '47e94532d1ec450e9abdca9357405384', 1, '["num_heads", "batch_size", "isl", "tp_size", "step"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"vllm_triton_mla","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"0.12.0"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 3, 0, 0, 'active');
INSERT INTO public.parts VALUES (2, '506e20ba82134e878ac6847461532f73', 2, '["num_heads", "batch_size", "isl", "tp_size", "step", "page_size", "query_len"]', '{"device":"NVIDIA H100 80GB HBM3","framework":"perfdb","kernel_source":"triton","kv_cache_dtype":"bfloat16","mla_dtype":"bfloat16","op_name":"generation_mla","timing":"graph_cold","version":"1"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency", "timing"]', 4, 0, 0, 'active');
INSERT INTO public.parts VALUES (7, '331469e7b9e241dd844ece3ee2f9f296', 3, '["num_heads", "batch_size", "isl", "tp_size", "step", "page_size", "query_len", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA H100 80GB HBM3","framework":"perfdb","kernel_source":"triton","kv_cache_dtype":"bfloat16","mla_dtype":"bfloat16","op_name":"generation_mla","timing":"graph_cold","version":"0.1"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency", "timing"]', 2, 0, 0, 'retracted');
INSERT INTO public.runs VALUES ('47e94532d1ec450e9abdca9357405384', '2026-12-25T11:52:10+00:00', '{"file":"rows.csv","sha256":"f3573f558d0c8b37e84dac667824b17877cfbd3d14897d4be2ec7f297e695d40"}', false, 1, true, false, false);
INSERT INTO public.runs VALUES ('506e20ba82134e878ac6847461532f73', '2026-12-25T11:52:10+00:00', '{"cuda":"13.0","driver":"580.178.04","power_limit_w":700.0,"python":"3.12.3","source_sha256":"75ea7e0ed37010c60f797a24a094040a8ff483b3659a8f181ff5912c3f46095f","started":"2026-12-25T11:49:01+00:00","sweep":null,"torch":"2.11.0+cu130","triton":"3.6.0"}', false, 2, true, false, false);
INSERT INTO public.runs VALUES ('fde0c80beb654e3c890cd6fad8f38a92', '2026-12-25T19:47:06+00:00', '{"file": "(a tuned table)", "op_name": "generation_mla", "device": "MetaX, model unknown"}', false, 3, true, false, false);
INSERT INTO public.runs VALUES ('2714d303c6c9478bbddd86454b79fee7', '2026-12-25T19:47:06+00:00', '{"file":"(a data frame)"}', false, 4, false, false, false);
INSERT INTO public.runs VALUES ('e8963c25f3f34056afdc570ef0c31a68', '2026-12-25T19:47:06+00:00', '{"file":"(a data frame)"}', true, 5, false, false, false);
INSERT INTO public.runs VALUES ('2ee30dff62c14522bb57a9ef7c57bfd2', '2026-12-25T19:47:06+00:00', '{"file":"(a data frame)"}', false, 6, false, true, false);
INSERT INTO public.runs VALUES ('c5661478924540d0974c24c96a846fdd', '2026-12-25T19:47:07+00:00', '{"file":"export.csv","sha256":"0a2a87fed8db78d6c97675f7a897ff148696fe3837ce026ac9a2273043c7e4f1"}', false, 7, false, true, false);
INSERT INTO public.runs VALUES ('331469e7b9e241dd844ece3ee2f9f296', '2027-01-02T08:42:10+00:00', '{"file":"seconds.csv","sha256":"e82ab71e6fbdd7b40332517a029fc0c127a6cc157e69dcddd0c819f924421c50"}', true, 8, false, false, true);
INSERT INTO public.runs VALUES ('22f72de2fc6d4eada61fdbd4a1a30743', '2027-01-02T08:42:11+00:00', '{"file":"E=128,N=768,device_name=NVIDIA_H200.json","sha256":"7d8407723f21f261029da780be2872020a0cbfb103ba418700aba24c919cd7cf"}', false, 9, false, false, false);
INSERT INTO public.series VALUES (1, '61a92b9ff75ac1bbf6d0b47c975c26e6d5175a257814a6a34274ae0b6d7e18dd', '{"framework": "VLLM", "version": "0.12.0", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "vllm_triton_mla", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}', 12, '83c5f2f49223f41966af4f71517849094639eee7e189f19e8121e728c6adb75a');
INSERT INTO public.series VALUES (2, '8d23b9c44cd813d53d7c14ace8320e745c53f07bb2527b9b079412e80174e02e', '{"framework": "perfdb", "version": "1", "device": "NVIDIA H100 80GB HBM3", "op_name": "generation_mla", "kernel_source": "triton", "timing": "graph_cold", "mla_dtype": "bfloat16", "kv_cache_dtype": "bfloat16"}', 2, '873c16ae2b55119f1a0c70c4cb756760df3562877e85e1df4430360440dcfbc6');
INSERT INTO public.series VALUES (3, 'f3c58ba69f198b522b86f3dc1cfd86aa27ad58d2b39a49bfde4db3c41cf6548f', '{"framework": "perfdb", "version": "0.1", "device": "NVIDIA H100 80GB HBM3", "op_name": "generation_mla", "kernel_source": "triton", "timing": "graph_cold", "mla_dtype": "bfloat16", "kv_cache_dtype": "bfloat16"}', 15, '873c16ae2b55119f1a0c70c4cb756760df3562877e85e1df4430360440dcfbc6');
INSERT INTO public.state VALUES (1, 16, NULL, 16);
INSERT INTO public.tuned_tables VALUES (1, 'generation_mla', 'MetaX, model unknown', '[{"BS": 1, "L": 2, "num_kv_splits": 8, "num_stages": 2}, {"BS": 1, "L": 4, "num_kv_splits": 4, "num_stages": 2}, {"BS": 1, "L": 8, "num_kv_splits": 8, "num_stages": 2}, {"BS": 1, "L": 16, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 32, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 64, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 128, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 256, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 512, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 1024, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 2048, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 4096, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 8192, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 16384, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 32768, "num_kv_splits": 16, "num_stages": 2}, {"BS": 1, "L": 65536, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 2, "num_kv_splits": 4, "num_stages": 2}, {"BS": 2, "L": 4, "num_kv_splits": 8, "num_stages": 2}, {"BS": 2, "L": 8, "num_kv_splits": 4, "num_stages": 2}, {"BS": 2, "L": 16, "num_kv_splits": 4, "num_stages": 2}, {"BS": 2, "L": 32, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 64, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 128, "num_kv_splits": 8, "num_stages": 2}, {"BS": 2, "L": 256, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 512, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 1024, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 2048, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 4096, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 8192, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 16384, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 32768, "num_kv_splits": 16, "num_stages": 2}, {"BS": 2, "L": 65536, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 2, "num_kv_splits": 8, "num_stages": 2}, {"BS": 4, "L": 4, "num_kv_splits": 4, "num_stages": 2}, {"BS": 4, "L": 8, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 16, "num_kv_splits": 8, "num_stages": 2}, {"BS": 4, "L": 32, "num_kv_splits": 13, "num_stages": 2}, {"BS": 4, "L": 64, "num_kv_splits": 4, "num_stages": 2}, {"BS": 4, "L": 128, "num_kv_splits": 8, "num_stages": 2}, {"BS": 4, "L": 256, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 512, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 1024, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 2048, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 4096, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 8192, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 16384, "num_kv_splits": 16, "num_stages": 2}, {"BS": 4, "L": 32768, "num_kv_splits": 16, "num_stages": 2}, {"BS": 8, "L": 2, "num_kv_splits": 4, "num_stages": 2}, {"BS": 8, "L": 4, "num_kv_splits": 2, "num_stages": 2}, {"BS": 8, "L": 8, "num_kv_splits": 4, "num_stages": 2}, {"BS": 8, "L": 16, "num_kv_splits": 4, "num_stages": 2}, {"BS": 8, "L": 32, "num_kv_splits": 8, "num_stages": 2}, {"BS": 8, "L": 64, "num_kv_splits": 4, "num_stages": 2}, {"BS": 8, "L": 128, "num_kv_splits": 8, "num_stages": 2}, {"BS": 8, "L": 256, "num_kv_splits": 8, "num_stages": 2}, {"BS": 8, "L": 512, "num_kv_splits": 13, "num_stages": 2}, {"BS": 8, "L": 1024, "num_kv_splits": 13, "num_stages": 2}, {"BS": 8, "L": 2048, "num_kv_splits": 13, "num_stages": 2}, {"BS": 8, "L": 4096, "num_kv_splits": 13, "num_stages": 2}, {"BS": 8, "L": 8192, "num_kv_splits": 13, "num_stages": 2}, {"BS": 8, "L": 16384, "num_kv_splits": 13, "num_stages": 2}, {"BS": 16, "L": 2, "num_kv_splits": 2, "num_stages": 2}, {"BS": 16, "L": 4, "num_kv_splits": 2, "num_stages": 2}, {"BS": 16, "L": 8, "num_kv_splits": 2, "num_stages": 2}, {"BS": 16, "L": 16, "num_kv_splits": 2, "num_stages": 2}, {"BS": 16, "L": 32, "num_kv_splits": 4, "num_stages": 2}, {"BS": 16, "L": 64, "num_kv_splits": 4, "num_stages": 2}, {"BS": 16, "L": 128, "num_kv_splits": 4, "num_stages": 2}, {"BS": 16, "L": 256, "num_kv_splits": 6, "num_stages": 2}, {"BS": 16, "L": 512, "num_kv_splits": 13, "num_stages": 1}, {"BS": 16, "L": 1024, "num_kv_splits": 13, "num_stages": 1}, {"BS": 16, "L": 2048, "num_kv_splits": 13, "num_stages": 1}, {"BS": 16, "L": 4096, "num_kv_splits": 13, "num_stages": 1}, {"BS": 16, "L": 8192, "num_kv_splits": 13, "num_stages": 1}, {"BS": 32, "L": 2, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 4, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 8, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 16, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 32, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 64, "num_kv_splits": 2, "num_stages": 2}, {"BS": 32, "L": 128, "num_kv_splits": 3, "num_stages": 2}, {"BS": 32, "L": 256, "num_kv_splits": 6, "num_stages": 1}, {"BS": 32, "L": 512, "num_kv_splits": 6, "num_stages": 1}, {"BS": 32, "L": 1024, "num_kv_splits": 6, "num_stages": 1}, {"BS": 32, "L": 2048, "num_kv_splits": 6, "num_stages": 1}, {"BS": 32, "L": 4096, "num_kv_splits": 13, "num_stages": 1}, {"BS": 64, "L": 2, "num_kv_splits": 4, "num_stages": 1}, {"BS": 64, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 64, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 64, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 64, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 64, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 64, "L": 128, "num_kv_splits": 3, "num_stages": 1}, {"BS": 64, "L": 256, "num_kv_splits": 3, "num_stages": 1}, {"BS": 64, "L": 512, "num_kv_splits": 3, "num_stages": 1}, {"BS": 64, "L": 1024, "num_kv_splits": 3, "num_stages": 1}, {"BS": 64, "L": 2048, "num_kv_splits": 3, "num_stages": 1}, {"BS": 64, "L": 2048, "num_kv_splits": 8, "num_stages": 1}, {"BS": 96, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 128, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 256, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 512, "num_kv_splits": 2, "num_stages": 1}, {"BS": 96, "L": 1024, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 128, "num_kv_splits": 2, "num_stages": 1}, {"BS": 128, "L": 256, "num_kv_splits": 3, "num_stages": 1}, {"BS": 128, "L": 512, "num_kv_splits": 3, "num_stages": 1}, {"BS": 128, "L": 1024, "num_kv_splits": 3, "num_stages": 1}, {"BS": 256, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 128, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 256, "num_kv_splits": 2, "num_stages": 1}, {"BS": 256, "L": 512, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 128, "num_kv_splits": 2, "num_stages": 1}, {"BS": 512, "L": 256, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1024, "L": 128, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 1536, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 2048, "L": 64, "num_kv_splits": 2, "num_stages": 1}, {"BS": 3072, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 3072, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 3072, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 3072, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 3072, "L": 32, "num_kv_splits": 2, "num_stages": 1}, {"BS": 4096, "L": 2, "num_kv_splits": 2, "num_stages": 1}, {"BS": 4096, "L": 4, "num_kv_splits": 2, "num_stages": 1}, {"BS": 4096, "L": 8, "num_kv_splits": 2, "num_stages": 1}, {"BS": 4096, "L": 16, "num_kv_splits": 2, "num_stages": 1}, {"BS": 4096, "L": 32, "num_kv_splits": 2, "num_stages": 1}]', 'fde0c80beb654e3c890cd6fad8f38a92', '{}');
INSERT INTO public.tuned_tables VALUES (2, 'moe', 'NVIDIA H200', '[{"E": 128, "N": 768, "num_tokens": 1, "BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1}]', '22f72de2fc6d4eada61fdbd4a1a30743', '{"E":"128","N":"768","device_name":"NVIDIA_H200","framework":"sglang"}');
SELECT pg_catalog.setval('public.measurements_id_seq', 18, true);
SELECT pg_catalog.setval('public.parts_id_seq', 7, true);
SELECT pg_catalog.setval('public.series_id_seq', 3, true);
SELECT pg_catalog.setval('public.tuned_tables_id_seq', 2, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.blocks
    ADD CONSTRAINT blocks_pkey PRIMARY KEY (name, first_id);
ALTER TABLE ONLY public.calibrations
    ADD CONSTRAINT calibrations_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.holdings
    ADD CONSTRAINT holdings_pkey PRIMARY KEY (part_id, run_id);
ALTER TABLE ONLY public.measurements
    ADD CONSTRAINT measurements_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.models
    ADD CONSTRAINT models_pkey PRIMARY KEY (series_id, method);
ALTER TABLE ONLY public.parts
    ADD CONSTRAINT parts_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.series
    ADD CONSTRAINT series_identity_sha256_key UNIQUE (identity_sha256);
ALTER TABLE ONLY public.series
    ADD CONSTRAINT series_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.state
    ADD CONSTRAINT state_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tuned_tables
    ADD CONSTRAINT tuned_tables_pkey PRIMARY KEY (id);
CREATE INDEX ix_holdings_run_id ON public.holdings USING btree (run_id);
CREATE INDEX ix_measurements_part_id ON public.measurements USING btree (part_id);
CREATE UNIQUE INDEX ix_measurements_record_id ON public.measurements USING btree (record_id) WHERE (record_id IS NOT NULL);
CREATE INDEX ix_parts_run_id ON public.parts USING btree (run_id);
CREATE INDEX ix_parts_series_id ON public.parts USING btree (series_id);
CREATE INDEX ix_series_kernel_sha256 ON public.series USING btree (kernel_sha256);
ALTER TABLE ONLY public.tuned_tables
    ADD CONSTRAINT fk_tuned_tables_run_id FOREIGN KEY (run_id) REFERENCES public.runs(id);
ALTER TABLE ONLY public.holdings
    ADD CONSTRAINT holdings_part_id_fkey FOREIGN KEY (part_id) REFERENCES public.parts(id);
ALTER TABLE ONLY public.holdings
    ADD CONSTRAINT holdings_run_id_fkey FOREIGN KEY (run_id) REFERENCES public.runs(id);
ALTER TABLE ONLY public.models
    ADD CONSTRAINT models_series_id_fkey FOREIGN KEY (series_id) REFERENCES public.series(id);
ALTER TABLE ONLY public.parts
    ADD CONSTRAINT parts_run_id_fkey FOREIGN KEY (run_id) REFERENCES public.runs(id);
ALTER TABLE ONLY public.parts
    ADD CONSTRAINT parts_series_id_fkey FOREIGN KEY (series_id) REFERENCES public.series(id);
