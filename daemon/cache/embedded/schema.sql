-- Changing this file means raising SCHEMA_VERSION. A database is known for ours by the text of these
-- definitions, down to their spaces. Times are microseconds since 1970.

CREATE TABLE entry (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    label TEXT,
    size INTEGER NOT NULL,
    cost_us INTEGER NOT NULL,
    hits INTEGER NOT NULL DEFAULT 0,
    used_us INTEGER NOT NULL
);
CREATE INDEX entry_by_key ON entry (key);
CREATE INDEX entry_by_use ON entry (used_us);

-- Totals, so that a status report need not read every entry.
CREATE TABLE tally (
    kind TEXT PRIMARY KEY,
    entries INTEGER NOT NULL,
    size INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TRIGGER tally_insert AFTER INSERT ON entry BEGIN
    INSERT INTO tally VALUES (new.kind, 1, new.size)
    ON CONFLICT (kind) DO UPDATE SET entries = entries + 1, size = size + new.size;
END;
CREATE TRIGGER tally_delete AFTER DELETE ON entry BEGIN
    UPDATE tally SET entries = entries - 1, size = size - old.size WHERE kind = old.kind;
END;

-- Apart from `entry`, so that recording a hit rewrites a short row.
CREATE TABLE body (
    id INTEGER PRIMARY KEY REFERENCES entry ON DELETE CASCADE,
    envelope BLOB NOT NULL
);

CREATE TABLE attachment (
    id INTEGER PRIMARY KEY REFERENCES entry ON DELETE CASCADE,
    name TEXT NOT NULL,
    size INTEGER NOT NULL,
    stamp TEXT NOT NULL
);

CREATE TABLE alias (
    id INTEGER NOT NULL REFERENCES entry ON DELETE CASCADE,
    name TEXT NOT NULL,
    PRIMARY KEY (id, name)
) WITHOUT ROWID;
CREATE INDEX alias_by_name ON alias (name);

CREATE TABLE counter (
    name TEXT PRIMARY KEY,
    value INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE job (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    parent TEXT,
    kind TEXT NOT NULL,
    label TEXT NOT NULL,
    source TEXT NOT NULL,
    ended_us INTEGER NOT NULL,
    elapsed_us INTEGER NOT NULL,
    error TEXT,
    explanation TEXT  -- JSON; null unless the job missed
);

-- The last key of each label, which the label's next miss is compared with.
CREATE TABLE precedent (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    label TEXT NOT NULL,
    key TEXT NOT NULL,
    failed INTEGER NOT NULL,
    envelope BLOB NOT NULL,
    UNIQUE (kind, label)
);
