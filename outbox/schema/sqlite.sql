CREATE TABLE IF NOT EXISTS warren_outbox (
	id       INTEGER PRIMARY KEY AUTOINCREMENT,
	hold     INTEGER NOT NULL DEFAULT 0,
	envelope TEXT NOT NULL,
	error    TEXT,
	body     BLOB
);
CREATE INDEX IF NOT EXISTS warren_outbox_hold ON warren_outbox (hold);
CREATE TABLE IF NOT EXISTS warren_outbox_relay (
	id      INTEGER PRIMARY KEY,
	version INTEGER NOT NULL,
	holder  INTEGER NOT NULL,
	beats   INTEGER NOT NULL
);
INSERT OR IGNORE INTO warren_outbox_relay VALUES (1, 1, 0, 0);
