-- Inventories, the extension index and the security scan. Owned by package index.

-- +goose Up

-- Keyed by process, so that two members with one id keep one each.
CREATE TABLE soloist.inventories (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    incarnation  integer NOT NULL,
    source       text NOT NULL CHECK (source IN ('files', 'api')),
    member       text NOT NULL,
    digest       text NOT NULL, -- equal for equal extensions, wherever their files are
    extensions   integer NOT NULL,
    problems     text[] NOT NULL,
    unidentified text[] NOT NULL,
    published_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (incarnation, source)
);

CREATE TABLE soloist.inventory_items (
    inventory  bigint NOT NULL REFERENCES soloist.inventories ON DELETE CASCADE,
    id         text COLLATE "C" NOT NULL,
    version    text COLLATE "C" NOT NULL,
    core       boolean NOT NULL,
    namespaces text[] NOT NULL,
    words      tsvector NOT NULL,
    data       jsonb NOT NULL,
    PRIMARY KEY (id, version, inventory)
);
CREATE INDEX inventory_items_by_inventory ON soloist.inventory_items (inventory);

-- One index: the cluster's, whose scope is empty, or that of one member id.
CREATE TABLE soloist.index_scopes (
    scope            text PRIMARY KEY,
    index_started_at timestamptz,
    indexed_at       timestamptz,
    crawl_problems   text[] NOT NULL DEFAULT '{}',
    -- What the rulings were reached on.
    basis            text NOT NULL DEFAULT '',
    wikis            text[] NOT NULL DEFAULT '{}',
    judge_problems   text[] NOT NULL DEFAULT '{}',
    scanned_at       timestamptz,
    scan_expires_at  timestamptz,
    scanned          integer NOT NULL DEFAULT 0,
    skipped          text[] NOT NULL DEFAULT '{}',
    scan_problems    text[] NOT NULL DEFAULT '{}',
    scan_failure     text NOT NULL DEFAULT '' -- of the last attempt
);

CREATE TABLE soloist.index_repositories (
    scope      text NOT NULL REFERENCES soloist.index_scopes ON DELETE CASCADE,
    id         text NOT NULL,
    type       text NOT NULL,
    address    text NOT NULL, -- without credentials
    crawled_by integer NOT NULL,
    listed_at  timestamptz,   -- the last complete listing
    extensions integer NOT NULL DEFAULT 0,
    PRIMARY KEY (scope, id)
);

-- The latest version that each repository lists and, with no repository, each
-- version that a member has.
CREATE TABLE soloist.index_entries (
    scope      text NOT NULL REFERENCES soloist.index_scopes ON DELETE CASCADE,
    id         text COLLATE "C" NOT NULL,
    version    text COLLATE "C" NOT NULL,
    repository text NOT NULL,
    scan       text CHECK (scan IN ('new', 'requested', 'done')),
    words      tsvector NOT NULL,
    data       jsonb NOT NULL,
    PRIMARY KEY (scope, id, version, repository),
    CHECK ((scan IS NULL) = (repository <> ''))
);
CREATE INDEX index_entries_local ON soloist.index_entries (scope, id, version) WHERE repository = '';
CREATE INDEX index_entries_words ON soloist.index_entries USING gin (words) WITH (fastupdate = off);

-- What repositories answered: about one version or, with none, which there are.
CREATE TABLE soloist.index_answers (
    scope      text NOT NULL,
    repository text NOT NULL,
    id         text COLLATE "C" NOT NULL,
    version    text COLLATE "C" NOT NULL,
    listed     text NOT NULL, -- the version that the repository listed then
    answer     jsonb,         -- NULL for "unknown"
    fetched_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (id, version, repository, scope),
    FOREIGN KEY (scope, repository) REFERENCES soloist.index_repositories ON DELETE CASCADE
);

-- A wiki has a row only where its ruling differs from that of {root}.
CREATE TABLE soloist.index_rulings (
    scope     text NOT NULL REFERENCES soloist.index_scopes ON DELETE CASCADE,
    id        text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL,
    version   text NOT NULL,
    installed text NOT NULL,
    upgrade   boolean NOT NULL,
    assumed   boolean NOT NULL,
    reason    text NOT NULL,
    PRIMARY KEY (scope, id, namespace)
);
CREATE INDEX index_rulings_upgrades ON soloist.index_rulings (scope, id, namespace) WHERE upgrade;

-- OSV's records, so that a scan fetches only those that changed.
CREATE TABLE soloist.advisories (
    id       text PRIMARY KEY,
    modified text NOT NULL,
    record   bytea NOT NULL
);

CREATE TABLE soloist.findings (
    scope     text NOT NULL REFERENCES soloist.index_scopes ON DELETE CASCADE,
    rank      integer NOT NULL, -- lower is worse
    extension text COLLATE "C" NOT NULL,
    version   text COLLATE "C" NOT NULL,
    id        text COLLATE "C" NOT NULL,
    names     text[] NOT NULL,  -- the id and its aliases
    severity  text NOT NULL,
    safe      boolean NOT NULL, -- by its reviews
    data      jsonb NOT NULL,
    PRIMARY KEY (scope, rank, extension, version, id)
);

-- Each name under which a finding was mailed. It belongs to no scope and
-- outlives the finding, so that nothing is announced twice.
CREATE TABLE soloist.announcements (
    extension text COLLATE "C" NOT NULL,
    version   text COLLATE "C" NOT NULL,
    name      text COLLATE "C" NOT NULL,
    PRIMARY KEY (extension, version, name)
);

CREATE TABLE soloist.dismissals (
    id           text COLLATE "C" NOT NULL,
    extension    text COLLATE "C" NOT NULL, -- empty for every extension
    names        text[] NOT NULL,
    reason       text NOT NULL CHECK (reason <> ''),
    dismissed_by text NOT NULL,
    dismissed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (id, extension)
);
CREATE INDEX dismissals_by_name ON soloist.dismissals USING gin (names) WITH (fastupdate = off);

-- +goose Down
DROP TABLE soloist.dismissals, soloist.announcements, soloist.findings, soloist.advisories, soloist.index_rulings,
    soloist.index_answers, soloist.index_entries, soloist.index_repositories, soloist.index_scopes,
    soloist.inventory_items, soloist.inventories;
