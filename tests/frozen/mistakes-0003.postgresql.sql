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
    supersedes boolean DEFAULT false NOT NULL
);
CREATE TABLE public.series (
    id integer NOT NULL,
    identity_sha256 text NOT NULL,
    fields text NOT NULL,
    revision bigint NOT NULL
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
INSERT INTO public.alembic_version VALUES ('0003');
INSERT INTO public.holdings VALUES (1, 'ef16197f4f5542c2a53f45453a095dc2');
INSERT INTO public.holdings VALUES (2, '1cb41e17cf164e4ab8265a1b12ee5368');
INSERT INTO public.holdings VALUES (3, '774ee8c0f4734a97a3d3e15c41495f7f');
INSERT INTO public.holdings VALUES (4, '749e12b913394d4885eef44ee8a025f1');
INSERT INTO public.holdings VALUES (5, '425a6caec0e747af887db0dda422ddb4');
INSERT INTO public.holdings VALUES (6, '9e2f5b302df74141b0c3cd1d3c71ce26');
INSERT INTO public.holdings VALUES (7, 'a76658f9aba0414db6c2a5fb1e4588ea');
INSERT INTO public.measurements VALUES (1, 1, '16,1,16,1,0,0,0,0,0', 0.007, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (2, 1, '16,1,32,1,0,0,0,0,0', 0.007, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (3, 1, '16,1,64,1,0,0,0,0,0', 0.007, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (4, 2, '16,1,16,1,0,0,0,0,0', 7, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (5, 2, '16,1,32,1,0,0,0,0,0', 7, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (6, 2, '16,1,64,1,0,0,0,0,0', 7, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (7, 3, '16,1,16,1,0,0,0,0,0', 7.1, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (8, 3, '16,1,32,1,0,0,0,0,0', 7.1, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (9, 3, '16,1,64,1,0,0,0,0,0', 7.1, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (10, 4, '16,1,16,1,0,0,0,0,0', 1e-05, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (11, 4, '16,1,32,1,0,0,0,0,0', 1e-05, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (12, 4, '16,1,64,1,0,0,0,0,0', 1e-05, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (13, 5, '16,1,16,1,0,0,0,0,0', 7, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (14, 5, '16,1,32,1,0,0,0,0,0', 7, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (15, 5, '16,1,64,1,0,0,0,0,0', 7, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (16, 6, '16,1,16,1,0,0,0,0,0', 7000, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (17, 6, '16,1,32,1,0,0,0,0,0', 7000, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (18, 6, '16,1,64,1,0,0,0,0,0', 7000, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (19, 7, '16,1,16,1,0,0,0,0,0', 7, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (20, 7, '16,1,32,1,0,0,0,0,0', 7, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.measurements VALUES (21, 7, '16,1,64,1,0,0,0,0,0', 7, 'ok', false, NULL, NULL, NULL);
INSERT INTO public.parts VALUES (1, 'ef16197f4f5542c2a53f45453a095dc2', 1, '["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"undone","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 3, 0, 0, 'active');
INSERT INTO public.parts VALUES (3, '774ee8c0f4734a97a3d3e15c41495f7f', 1, '["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"undone","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 3, 0, 0, 'active');
INSERT INTO public.parts VALUES (2, '1cb41e17cf164e4ab8265a1b12ee5368', 1, '["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"undone","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 3, 0, 0, 'active');
INSERT INTO public.parts VALUES (4, '749e12b913394d4885eef44ee8a025f1', 2, '["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"seconds","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 3, 0, 0, 'active');
INSERT INTO public.parts VALUES (5, '425a6caec0e747af887db0dda422ddb4', 3, '["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"versions","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 3, 0, 0, 'active');
INSERT INTO public.parts VALUES (6, '9e2f5b302df74141b0c3cd1d3c71ce26', 4, '["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"versions","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"2"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 3, 0, 0, 'active');
INSERT INTO public.parts VALUES (7, 'a76658f9aba0414db6c2a5fb1e4588ea', 5, '["num_heads", "batch_size", "isl", "tp_size", "step", "max_kv_len", "kv_len_std", "mean_keys", "score_tiles"]', '{"device":"NVIDIA L40S","framework":"VLLM","kernel_source":"sound","kv_cache_dtype":"float16","mla_dtype":"float16","op_name":"context_mla","version":"1"}', '["framework", "version", "device", "op_name", "kernel_source", "mla_dtype", "kv_cache_dtype", "num_heads", "batch_size", "isl", "tp_size", "step", "latency"]', 3, 0, 0, 'active');
INSERT INTO public.runs VALUES ('ef16197f4f5542c2a53f45453a095dc2', '2027-01-02T08:42:08+00:00', '{"file":"undone-0.007.csv","sha256":"5d5dcd22fe04389754ff3ee994f64d9fcecec457ed9cf757f9c426f803c1820c"}', false, 1, false, false);
INSERT INTO public.runs VALUES ('774ee8c0f4734a97a3d3e15c41495f7f', '2027-01-02T08:42:08+00:00', '{"file":"undone-7.1.csv","sha256":"9407403951b60fd0cd69c25eba77e66ee2f63825f05cb8f35d888b6dcf2b7002"}', false, 3, false, false);
INSERT INTO public.runs VALUES ('1cb41e17cf164e4ab8265a1b12ee5368', '2027-01-02T08:42:08+00:00', '{"file":"undone-7.0.csv","sha256":"72534424833203471f84f0863d489c8501dd0ea1e1af58d9d7392b7f2821049c"}', false, 2, false, false);
INSERT INTO public.runs VALUES ('749e12b913394d4885eef44ee8a025f1', '2027-01-02T08:42:09+00:00', '{"file":"seconds.csv","sha256":"ddba40bdda081ca8f9d8a82e03e8f562cb8c262cbbf2fc7e35b5567c04dfc0a7"}', false, 4, false, false);
INSERT INTO public.runs VALUES ('425a6caec0e747af887db0dda422ddb4', '2027-01-02T08:42:09+00:00', '{"file":"ms.csv","sha256":"c90085dcfb8a7ce32c33c03f7a72a401d1cb04b5c147260a972298e2dfbaed8f"}', false, 5, false, false);
INSERT INTO public.runs VALUES ('9e2f5b302df74141b0c3cd1d3c71ce26', '2027-01-02T08:42:09+00:00', '{"file":"us.csv","sha256":"368239213c330c326bb2ba5c28124e7875be29be8d2a985750f10e04e2d9ed29"}', false, 6, false, false);
INSERT INTO public.runs VALUES ('a76658f9aba0414db6c2a5fb1e4588ea', '2027-01-02T08:42:09+00:00', '{"file":"sound.csv","sha256":"2c7067ddb7dcb563126b517ad86a1bbcc08cf59c577afbcb25512e9070c11d77"}', false, 7, false, false);
INSERT INTO public.runs VALUES ('5b3422b212204d6cb8b7194afac3182e', '2027-01-02T08:42:09+00:00', '{"file":"E=128,N=768,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128,128].json","sha256":"aca39cf0fa93f063b1e2a5c0e01de100a1bfe542cb7cbac25e2e9563707230af"}', false, 8, false, false);
INSERT INTO public.runs VALUES ('43a23b180a8e47c091a0bf16d61a2752', '2027-01-02T08:42:09+00:00', '{"file":"E=128,N=768,device_name=NVIDIA_H200,dtype=fp8_w8a8,block_shape=[128, 128].json","sha256":"1608083d786b419a7e95c4dd166c39569f2019414b3b06953246efb49a6734f6"}', false, 9, false, false);
INSERT INTO public.series VALUES (1, 'ec91f635b1d818cc4957e103d39c5541ac6d8a8402df6999f899eda78a8a142c', '{"framework": "VLLM", "version": "1", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "undone", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}', 5);
INSERT INTO public.series VALUES (2, 'd29e63b38a5cb991593db87fa1c6337eef6a9326b1a0790719d66f1aa0f87769', '{"framework": "VLLM", "version": "1", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "seconds", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}', 7);
INSERT INTO public.series VALUES (3, 'b548387d7cc71294b35ee1db4129e4ab81fff406350ad554bfec9257a473cc8c', '{"framework": "VLLM", "version": "1", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "versions", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}', 8);
INSERT INTO public.series VALUES (4, '54a3e341d260eb9edc9bd9d14d1699e029954976715b2c0677416573de5479da', '{"framework": "VLLM", "version": "2", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "versions", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}', 9);
INSERT INTO public.series VALUES (5, 'a496a2da204cfbdfb7ef4c6a1ab086073e5bacc65d193ad9d58c1a73c1c4aae0', '{"framework": "VLLM", "version": "1", "device": "NVIDIA L40S", "op_name": "context_mla", "kernel_source": "sound", "timing": "unknown", "mla_dtype": "float16", "kv_cache_dtype": "float16"}', 10);
INSERT INTO public.state VALUES (1, 12, NULL, 0);
INSERT INTO public.tuned_tables VALUES (1, 'moe', 'NVIDIA H200', '[{"E": 128, "N": 768, "num_tokens": 1, "BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 3}]', '5b3422b212204d6cb8b7194afac3182e', '{"E":"128","N":"768","block_shape":"128,128","device_name":"NVIDIA_H200","dtype":"fp8_w8a8"}');
INSERT INTO public.tuned_tables VALUES (2, 'moe', 'NVIDIA H200', '[{"E": 128, "N": 768, "num_tokens": 1, "BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 1, "num_warps": 4, "num_stages": 3}]', '43a23b180a8e47c091a0bf16d61a2752', '{"E":"128","N":"768","block_shape":"128,128","device_name":"NVIDIA_H200","dtype":"fp8_w8a8"}');
SELECT pg_catalog.setval('public.measurements_id_seq', 21, true);
SELECT pg_catalog.setval('public.parts_id_seq', 7, true);
SELECT pg_catalog.setval('public.series_id_seq', 5, true);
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
