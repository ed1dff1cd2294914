CREATE TABLE IF NOT EXISTS warren_outbox (
	id       BIGINT AUTO_INCREMENT PRIMARY KEY,
	hold     BIGINT NOT NULL DEFAULT 0,
	envelope MEDIUMTEXT NOT NULL,
	error    TEXT,
	body     LONGBLOB,
	INDEX warren_outbox_hold (hold, id)
) ENGINE = InnoDB CHARACTER SET ascii;
CREATE TABLE IF NOT EXISTS warren_outbox_relay (
	id      INTEGER PRIMARY KEY,
	version INTEGER NOT NULL,
	holder  BIGINT NOT NULL,
	beats   BIGINT NOT NULL
) ENGINE = InnoDB;
INSERT IGNORE INTO warren_outbox_relay VALUES (1, 1, 0, 0);
