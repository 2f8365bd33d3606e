BEGIN TRANSACTION;
CREATE TABLE epsilond_budgets (
	name TEXT NOT NULL, 
	unit TEXT NOT NULL, 
	allowance TEXT NOT NULL, 
	conversion_delta TEXT, 
	per_window BOOLEAN NOT NULL, 
	created_at BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "epsilond_budgets" VALUES('sales','customer','{"epsilon": "1", "delta": "0.000001"}',NULL,0,1798225959348);
INSERT INTO "epsilond_budgets" VALUES('monthly','person','{"rho": "0.5", "delta": "0"}','0.000001',1,1798225959369);
CREATE TABLE epsilond_charges (
	budget TEXT NOT NULL, 
	sequence BIGINT NOT NULL, 
	request_id TEXT NOT NULL, 
	caller TEXT NOT NULL, 
	fingerprint TEXT NOT NULL, 
	tally TEXT NOT NULL, 
	amount TEXT NOT NULL, 
	charged_at BIGINT NOT NULL, 
	operation TEXT NOT NULL, 
	parameters TEXT NOT NULL, 
	windows TEXT NOT NULL, 
	parts TEXT NOT NULL, 
	answer_expires_at BIGINT, 
	answer BLOB, 
	PRIMARY KEY (budget, sequence), 
	CONSTRAINT epsilond_charges_request UNIQUE (request_id, budget), 
	FOREIGN KEY(budget) REFERENCES epsilond_budgets (name)
);
INSERT INTO "epsilond_charges" VALUES('sales',1,'ints','anonymous','549628238d45f9042c201e92f3ce594039556e65d631ea8232d3d3bf74da52bb','{"charge_count": 1, "window_count": 0, "spent": {"epsilon": "0.1", "delta": "0"}}','{"epsilon": "0.1", "delta": "0"}',1798225959713,'add_ints','{"length": 2, "mechanism": {"backend": "laplace", "epsilon": 0.1, "l0_sensitivity": 1, "linf_sensitivity": 1.0}}','[]','[{"mechanism": "laplace", "epsilon": "0.1", "delta": "0"}]',4636465959713,X'12120A10E9FFFFFFFFFFFFFFFEFFFFFFFFFFFF3F');
INSERT INTO "epsilond_charges" VALUES('sales',2,'floats','anonymous','a81687985d4e934341baf3fe4eb8ec51fe1436f6953419e5c6a55e1613afd1cb','{"charge_count": 2, "window_count": 0, "spent": {"epsilon": "0.4", "delta": "0"}}','{"epsilon": "0.3", "delta": "0"}',1798225959736,'add_floats','{"length": 1, "mechanism": {"backend": "laplace", "epsilon": 0.3, "l0_sensitivity": 1, "linf_sensitivity": 1.0}}','[]','[{"mechanism": "laplace", "epsilon": "0.3", "delta": "0"}]',4636465959736,X'0A0A0A0800E00F7F49C01640');
INSERT INTO "epsilond_charges" VALUES('sales',3,'histogram','anonymous','56fa238a9952fe84b7a74d608353f24bb5fc54044ceb602da448aa7826747bc2','{"charge_count": 3, "window_count": 0, "spent": {"epsilon": "0.9", "delta": "1E-7"}}','{"epsilon": "0.5", "delta": "1E-7"}',1798225959804,'release_histogram','{"alpha": 0.05, "integer": false, "mechanism": {"backend": "laplace", "epsilon": 0.5, "l0_sensitivity": 1, "linf_sensitivity": 1.0}, "threshold_delta": 1e-07}','[]','[{"mechanism": "laplace", "epsilon": "0.5", "delta": "0"}, {"mechanism": "threshold", "epsilon": "0", "delta": "1E-7"}]',4636465959804,X'0A02C3A9120A0A08008EEA88C6068C40220A0A082EA6F303D8D68B40320A0A08D275E10DB5368C404100B48DD892D93F40');
INSERT INTO "epsilond_charges" VALUES('monthly',1,'windows','anonymous','be14bf9651fe0a82f646c0485791eefa3c54139ac64ceb7adf295a270026b9dd','{"charge_count": 1, "window_count": 2, "spent": {"rho": "0.1", "delta": "0"}}','{"rho": "0.1", "delta": "0"}',1798225959826,'add_floats','{"length": 1, "mechanism": {"backend": "gaussian", "l0_sensitivity": 1, "linf_sensitivity": 1.0, "rho": 0.1}}','["01", "02"]','[{"mechanism": "gaussian", "rho": "0.1"}]',4636465959826,X'0A0A0A080000B26ABAF00140');
INSERT INTO "epsilond_charges" VALUES('monthly',2,'plan','anonymous','04d785da3bf6042ff3de18ba40fff66084477be0cc419a1c3dff3ca090f77ee6','{"charge_count": 2, "window_count": 2, "spent": {"rho": "0.225", "delta": "0"}}','{"rho": "0.125", "delta": "0"}',1798225959849,'charge_plan','{"plan": {"accountant": "auto", "event": {"Repeated": {"count": 100, "event": {"Gaussian": {"noise_multiplier": 20.0}}}}}}','["01"]','[{"mechanism": "plan, by its own rho", "rho": "0.125"}]',4636465959849,X'0A0A1205302E3132351A0130');
CREATE TABLE epsilond_schema (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT epsilond_schema_pkc PRIMARY KEY (version_num)
);
INSERT INTO "epsilond_schema" VALUES('1');
CREATE TABLE epsilond_windows (
	budget TEXT NOT NULL, 
	name TEXT NOT NULL, 
	total TEXT NOT NULL, 
	PRIMARY KEY (budget, name), 
	FOREIGN KEY(budget) REFERENCES epsilond_budgets (name)
);
INSERT INTO "epsilond_windows" VALUES('monthly','01','{"rho": "0.225", "delta": "0"}');
INSERT INTO "epsilond_windows" VALUES('monthly','02','{"rho": "0.1", "delta": "0"}');
CREATE INDEX epsilond_charges_expiry ON epsilond_charges (answer_expires_at) WHERE answer_expires_at IS NOT NULL;
COMMIT;
