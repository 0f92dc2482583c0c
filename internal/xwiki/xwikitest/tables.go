package xwikitest

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/soloist/soloist/internal/pgtest"
)

const admin = "xwiki:XWiki.Admin"

// Page is a wiki page. It has one object if it has Fields, and gets another when saved with another Class.
type Page struct {
	Reference string // such as xwiki:Space.Page
	Version   string
	Author    string
	Class     string
	Fields    map[string]string
}

// Job is a job page whose class is GroovyJob.
func Job(reference, cron, status string) Page {
	return Page{Reference: reference, Version: "1.1", Author: admin, Class: "XWiki.SchedulerJobClass", Fields: map[string]string{
		"jobName": "Job of " + reference[:min(len(reference), 20)], "jobClass": "com.xpn.xwiki.plugin.scheduler.GroovyJob", "cron": cron, "status": status,
	}}
}

// With returns a copy with one field set.
func (p Page) With(field, value string) Page {
	p.Fields = maps.Clone(p.Fields)
	p.Fields[field] = value
	return p
}

// Database is XWiki's side of a database. Its tables have the columns that
// Soloist reads, with the types and indexes that XWiki gives them.
type Database struct {
	T    testing.TB
	Pool *pgxpool.Pool
	// Prefix is xwiki.db.prefix.
	Prefix string
}

const tables = `
	CREATE TABLE xwikidoc (xwd_id bigint PRIMARY KEY, xwd_fullname varchar(768) NOT NULL, xwd_translation integer NOT NULL,
	                       xwd_version varchar(255) NOT NULL, xwd_author varchar(768) NOT NULL);
	CREATE INDEX ON xwikidoc (xwd_fullname);
	CREATE TABLE xwikiobjects (xwo_id bigint PRIMARY KEY, xwo_number integer, xwo_name varchar(768) NOT NULL, xwo_classname varchar(768) NOT NULL);
	CREATE INDEX ON xwikiobjects (xwo_name);
	CREATE INDEX ON xwikiobjects (xwo_classname);
	CREATE TABLE xwikistrings (xws_id bigint, xws_name varchar(255), xws_value varchar(768), PRIMARY KEY (xws_id, xws_name));`

func (d Database) schema(wiki string) string {
	if wiki == "xwiki" {
		wiki = "public"
	}
	return pgx.Identifier{d.Prefix + strings.ReplaceAll(wiki, "-", "_")}.Sanitize()
}

// In runs a transaction as XWiki does, with the wiki's schema alone on the search path.
func (d Database) In(wiki string, queue func(*pgx.Batch)) {
	d.T.Helper()
	batch := &pgx.Batch{}
	queue(batch)
	err := pgx.BeginTxFunc(context.Background(), d.Pool, pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL search_path = " + d.schema(wiki)},
		func(tx pgx.Tx) error { return tx.SendBatch(context.Background(), batch).Close() })
	if err != nil {
		d.T.Errorf("XWiki's transaction in %s failed: %v", wiki, err)
	}
}

// Descriptor is the page of the main wiki that describes a wiki.
func Descriptor(wiki string) Page {
	return Page{
		Reference: "xwiki:XWiki.XWikiServer" + strings.ToUpper(wiki[:1]) + wiki[1:], Version: "1.1", Author: admin,
		Class: "XWiki.XWikiServerClass", Fields: map[string]string{"server": wiki},
	}
}

// CreateWiki makes a wiki's tables and its descriptor. The main wiki, xwiki, comes first.
func (d Database) CreateWiki(wiki string) {
	d.T.Helper()
	pgtest.Exec(d.T, d.Pool, fmt.Sprintf("CREATE SCHEMA IF NOT EXISTS %s; SET LOCAL search_path = %[1]s; %s", d.schema(wiki), tables))
	d.Save(Descriptor(wiki))
}

// Save writes pages of one wiki in one transaction. It touches an object's row
// only to create it, so that an edit of a value is seen by the page's row alone.
func (d Database) Save(list ...Page) {
	d.T.Helper()
	wiki, _, _ := strings.Cut(list[0].Reference, ":")
	d.In(wiki, func(batch *pgx.Batch) {
		for _, p := range list {
			name := strings.TrimPrefix(p.Reference, wiki+":")
			batch.Queue(`INSERT INTO xwikidoc VALUES (hashtextextended($1, 0), $1, 0, $2, $3)
				ON CONFLICT (xwd_id) DO UPDATE SET xwd_version = $2, xwd_author = $3`, name, p.Version, p.Author)
			if p.Class != "" {
				batch.Queue("INSERT INTO xwikiobjects VALUES (hashtextextended($3, 1), 0, $1, $2) ON CONFLICT DO NOTHING", name, p.Class, name+p.Class)
			}
			if p.Fields != nil {
				batch.Queue(`INSERT INTO xwikistrings SELECT xwo_id, key, value FROM xwikiobjects, json_each_text($2)
					WHERE xwo_name = $1 AND $3 IN ('', xwo_classname)
					ON CONFLICT (xws_id, xws_name) DO UPDATE SET xws_value = excluded.xws_value`, name, p.Fields, p.Class)
			}
		}
	})
}

// Delete removes a page and its objects.
func (d Database) Delete(page Page) {
	d.T.Helper()
	wiki, name, _ := strings.Cut(page.Reference, ":")
	d.In(wiki, func(batch *pgx.Batch) {
		batch.Queue("DELETE FROM xwikistrings USING xwikiobjects WHERE xws_id = xwo_id AND xwo_name = $1", name)
		batch.Queue("DELETE FROM xwikiobjects WHERE xwo_name = $1", name)
		batch.Queue("DELETE FROM xwikidoc WHERE xwd_fullname = $1", name)
	})
}
