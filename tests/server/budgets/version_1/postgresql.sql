SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.epsilond_budgets (
    name text NOT NULL,
    unit text NOT NULL,
    allowance text NOT NULL,
    conversion_delta text,
    per_window boolean NOT NULL,
    created_at bigint NOT NULL
);
CREATE TABLE public.epsilond_charges (
    budget text NOT NULL,
    sequence bigint NOT NULL,
    request_id text NOT NULL,
    caller text NOT NULL,
    fingerprint text NOT NULL,
    tally text NOT NULL,
    amount text NOT NULL,
    charged_at bigint NOT NULL,
    operation text NOT NULL,
    parameters text NOT NULL,
    windows text NOT NULL,
    parts text NOT NULL,
    answer_expires_at bigint,
    answer bytea
);
ALTER TABLE ONLY public.epsilond_charges ALTER COLUMN answer SET STORAGE EXTERNAL;
CREATE TABLE public.epsilond_schema (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.epsilond_windows (
    budget text NOT NULL,
    name text NOT NULL,
    total text NOT NULL
);
INSERT INTO public.epsilond_budgets VALUES ('sales', 'customer', '{"epsilon": "1", "delta": "0.000001"}', NULL, false, 1798225973093);
INSERT INTO public.epsilond_budgets VALUES ('monthly', 'person', '{"rho": "0.5", "delta": "0"}', '0.000001', true, 1798225973108);
INSERT INTO public.epsilond_charges VALUES ('sales', 1, 'ints', 'anonymous', '549628238d45f9042c201e92f3ce594039556e65d631ea8232d3d3bf74da52bb', '{"charge_count": 1, "window_count": 0, "spent": {"epsilon": "0.1", "delta": "0"}}', '{"epsilon": "0.1", "delta": "0"}', 1798225973331, 'add_ints', '{"length": 2, "mechanism": {"backend": "laplace", "epsilon": 0.1, "l0_sensitivity": 1, "linf_sensitivity": 1.0}}', '[]', '[{"mechanism": "laplace", "epsilon": "0.1", "delta": "0"}]', 4636465973331, '\x12120a100c000000000000000d00000000000040');
INSERT INTO public.epsilond_charges VALUES ('sales', 2, 'floats', 'anonymous', 'a81687985d4e934341baf3fe4eb8ec51fe1436f6953419e5c6a55e1613afd1cb', '{"charge_count": 2, "window_count": 0, "spent": {"epsilon": "0.4", "delta": "0"}}', '{"epsilon": "0.3", "delta": "0"}', 1798225973349, 'add_floats', '{"length": 1, "mechanism": {"backend": "laplace", "epsilon": 0.3, "l0_sensitivity": 1, "linf_sensitivity": 1.0}}', '[]', '[{"mechanism": "laplace", "epsilon": "0.3", "delta": "0"}]', 4636465973349, '\x0a0a0a08000044ed8938e93f');
INSERT INTO public.epsilond_charges VALUES ('sales', 3, 'histogram', 'anonymous', '56fa238a9952fe84b7a74d608353f24bb5fc54044ceb602da448aa7826747bc2', '{"charge_count": 3, "window_count": 0, "spent": {"epsilon": "0.9", "delta": "1E-7"}}', '{"epsilon": "0.5", "delta": "1E-7"}', 1798225973403, 'release_histogram', '{"alpha": 0.05, "integer": false, "mechanism": {"backend": "laplace", "epsilon": 0.5, "l0_sensitivity": 1, "linf_sensitivity": 1.0}, "threshold_delta": 1e-07}', '[]', '[{"mechanism": "laplace", "epsilon": "0.5", "delta": "0"}, {"mechanism": "threshold", "epsilon": "0", "delta": "1E-7"}]', 4636465973403, '\x0a02c3a9120a0a0890b0e09eba458c40220a0a08bec8e919cc158c40320a0a086298d723a9758c404100b48dd892d93f40');
INSERT INTO public.epsilond_charges VALUES ('monthly', 1, 'windows', 'anonymous', 'be14bf9651fe0a82f646c0485791eefa3c54139ac64ceb7adf295a270026b9dd', '{"charge_count": 1, "window_count": 2, "spent": {"rho": "0.1", "delta": "0"}}', '{"rho": "0.1", "delta": "0"}', 1798225973425, 'add_floats', '{"length": 1, "mechanism": {"backend": "gaussian", "l0_sensitivity": 1, "linf_sensitivity": 1.0, "rho": 0.1}}', '["01", "02"]', '[{"mechanism": "gaussian", "rho": "0.1"}]', 4636465973425, '\x0a0a0a080040df669ac41040');
INSERT INTO public.epsilond_charges VALUES ('monthly', 2, 'plan', 'anonymous', '04d785da3bf6042ff3de18ba40fff66084477be0cc419a1c3dff3ca090f77ee6', '{"charge_count": 2, "window_count": 2, "spent": {"rho": "0.225", "delta": "0"}}', '{"rho": "0.125", "delta": "0"}', 1798225973462, 'charge_plan', '{"plan": {"accountant": "auto", "event": {"Repeated": {"count": 100, "event": {"Gaussian": {"noise_multiplier": 20.0}}}}}}', '["01"]', '[{"mechanism": "plan, by its own rho", "rho": "0.125"}]', 4636465973462, '\x0a0a1205302e3132351a0130');
INSERT INTO public.epsilond_schema VALUES ('1');
INSERT INTO public.epsilond_windows VALUES ('monthly', '02', '{"rho": "0.1", "delta": "0"}');
INSERT INTO public.epsilond_windows VALUES ('monthly', '01', '{"rho": "0.225", "delta": "0"}');
ALTER TABLE ONLY public.epsilond_budgets
    ADD CONSTRAINT epsilond_budgets_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.epsilond_charges
    ADD CONSTRAINT epsilond_charges_pkey PRIMARY KEY (budget, sequence);
ALTER TABLE ONLY public.epsilond_charges
    ADD CONSTRAINT epsilond_charges_request UNIQUE (request_id, budget);
ALTER TABLE ONLY public.epsilond_schema
    ADD CONSTRAINT epsilond_schema_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.epsilond_windows
    ADD CONSTRAINT epsilond_windows_pkey PRIMARY KEY (budget, name);
CREATE INDEX epsilond_charges_expiry ON public.epsilond_charges USING btree (answer_expires_at) WHERE (answer_expires_at IS NOT NULL);
ALTER TABLE ONLY public.epsilond_charges
    ADD CONSTRAINT epsilond_charges_budget_fkey FOREIGN KEY (budget) REFERENCES public.epsilond_budgets(name);
ALTER TABLE ONLY public.epsilond_windows
    ADD CONSTRAINT epsilond_windows_budget_fkey FOREIGN KEY (budget) REFERENCES public.epsilond_budgets(name);
