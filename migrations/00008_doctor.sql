-- What each process was started with. Owned by package internal/doctor.

-- +goose Up

-- Holds no secret.
CREATE TABLE soloist.member_settings (
    incarnation integer PRIMARY KEY REFERENCES soloist.members ON DELETE CASCADE,
    settings    jsonb NOT NULL
);

-- +goose Down
DROP TABLE soloist.member_settings;
