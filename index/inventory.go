package index

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/internal/postgres"
)

// MaxInventory is the most extensions that the API takes from one member.
const MaxInventory = 50_000

const (
	// filePoll is how often the files are listed, which costs the database nothing.
	filePoll = 2 * time.Second
	// recheck is how often unreadable files are tried again, and how soon a
	// process that was taken for gone notices that its inventory was given up.
	recheck = 30 * time.Second
)

type origin string

const (
	fromFiles origin = "files"
	fromAPI   origin = "api"
)

func (s *Service) hasFiles() bool {
	files := s.config.Sources
	return len(files.ExtensionDirs)+len(files.CoreDirs)+len(files.SBOMs) > 0
}

// Run keeps this process's files published until ctx ends.
func (s *Service) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	if s.config.PerMember {
		loops.Go(func() { s.watchAbsences(ctx, s.plainTx) })
	}
	if !s.hasFiles() {
		return
	}
	select {
	case <-s.config.Tasks.Member.Joined(): // or its inventory would have no owner
		loop.Run(ctx, s.config.Log, "publish this member's extensions", nil, s.fileWatcher())
	case <-ctx.Done():
	}
}

func (s *Service) fileWatcher() loop.Step {
	var (
		inventory extension.Inventory
		stamp     string
		saved     bool
		checked   time.Time
	)
	announce := sync.OnceFunc(func() { close(s.published) })
	return func(ctx context.Context) (_ time.Duration, err error) {
		ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
		defer cancel()
		due := time.Since(checked) > recheck
		if due {
			checked = time.Now()
		}
		if now := s.config.Sources.Stamp(); now != stamp || due && len(inventory.Problems) > 0 {
			fresh := s.config.Sources.Read()
			if now != stamp || !slices.Equal(fresh.Problems, inventory.Problems) {
				inventory, stamp, saved = fresh, now, false
				if len(fresh.Problems) > 0 {
					s.config.Log.Warn("this member's inventory is partial", "problem", firstOf(abridge(fresh.Problems)))
				}
			}
		}
		if saved && due {
			err = s.Pool.QueryRow(ctx, "SELECT EXISTS (SELECT FROM soloist.inventories WHERE incarnation = $1 AND source = 'files')",
				s.config.Tasks.Member.Incarnation()).Scan(&saved)
		}
		if err == nil && !saved {
			if err = s.publishFiles(ctx, inventory); err == nil {
				saved = true
				announce()
			}
		}
		return filePoll, err
	}
}

// awaitFiles keeps the first tasks of a process from overlooking its own extensions.
func (s *Service) awaitFiles(ctx context.Context) {
	if s.hasFiles() {
		loop.Sleep(ctx, recheck, s.published)
	}
}

// publishFiles carries over what unreadable files last held, also across a restart.
func (s *Service) publishFiles(ctx context.Context, inventory extension.Inventory) error {
	if len(inventory.Problems) > 0 {
		previous, err := postgres.Column[extension.Extension](ctx, s.Pool, `
			SELECT data FROM soloist.inventory_items
			WHERE inventory = (SELECT id FROM soloist.inventories WHERE member = $1 AND source = 'files'
			                   ORDER BY incarnation = $2 DESC, published_at DESC LIMIT 1)`,
			s.config.Tasks.Member.ID(), s.config.Tasks.Member.Incarnation())
		if err != nil {
			return err
		}
		inventory.Extensions = inventory.Keeping(previous)
	}
	return s.publish(ctx, fromFiles, inventory)
}

// Publish replaces what this member's app last reported, all or nothing. An
// extension that is not core and names no namespace is on the root.
func (s *Service) Publish(ctx context.Context, extensions []extension.Extension) error {
	if len(extensions) > MaxInventory {
		return fault.Fieldf("extensions", "there are %d; the limit is %d", len(extensions), MaxInventory)
	}
	var faults fault.Fields
	for i := range extensions {
		e := &extensions[i]
		faults.Add(i, fmt.Sprint("extension ", i+1), accept(e))
	}
	if err := faults.Err(); err != nil {
		return err
	}
	return s.publish(ctx, fromAPI, extension.Inventory{Extensions: extension.Inventory{Extensions: extensions}.Keeping(nil)})
}

func accept(e *extension.Extension) error {
	e.Origin = ""
	if err := e.Normalize(); err != nil {
		return err
	}
	if e.Core && len(e.Namespaces) > 0 {
		return fault.Fieldf("namespaces", "a core extension is in every namespace, and names none")
	}
	if !e.Core && len(e.Namespaces) == 0 {
		e.Namespaces = []string{extension.Root}
	}
	for _, namespace := range e.Namespaces {
		if kind, name, _ := strings.Cut(namespace, ":"); namespace != extension.Root && (kind == "" || name == "" || len(namespace) > extension.MaxNameBytes) {
			return fault.Fieldf("namespaces", "%.40q is neither %s nor of the form wiki:ID", namespace, extension.Root)
		}
	}
	return nil
}

func (s *Service) publish(ctx context.Context, source origin, inventory extension.Inventory) error {
	member, digest := s.config.Tasks.Member, sha256.New()
	for _, e := range inventory.Extensions {
		e.Origin = ""
		if err := json.NewEncoder(digest).Encode(e); err != nil {
			return err
		}
	}
	rows := searchables(inventory.Extensions)
	return s.exclusively(ctx, s.plainTx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "DELETE FROM soloist.inventories WHERE incarnation = $1 AND source = $2", member.Incarnation(), source); err != nil {
			return err
		}
		var id int64
		err := tx.QueryRow(ctx, `
			INSERT INTO soloist.inventories (incarnation, source, member, digest, extensions, problems, unidentified)
			VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id`,
			member.Incarnation(), source, member.ID(), hex.EncodeToString(digest.Sum(nil)), len(rows),
			abridge(inventory.Problems), abridge(inventory.Unidentified)).Scan(&id)
		if err != nil {
			return err
		}
		err = writeRows(ctx, tx, rows, `
			INSERT INTO soloist.inventory_items (inventory, id, version, core, namespaces, words, data)
			SELECT $2, data->>'id', data->>'version', data ? 'core', ARRAY(SELECT jsonb_array_elements_text(data->'namespaces')),
			       array_to_tsvector(words), data
			FROM jsonb_to_recordset($1) r (words text[], data jsonb)`, id)
		if err == nil {
			err = s.addLocalEntries(ctx, tx)
		}
		if err != nil {
			return err
		}
		return s.config.Tasks.Request(ctx, tx, CleanupTask)
	})
}

// held is each extension that a member in scope $1 has. A join would let the
// planner, on stale statistics, read a whole inventory to find one of them.
const held = `(
	SELECT * FROM (SELECT *, (SELECT member FROM soloist.inventories WHERE id = inventory) FROM soloist.inventory_items) item
	WHERE $1 IN ('', member))`

func (s *Service) addLocalEntries(ctx context.Context, tx pgx.Tx) error {
	_, err := tx.Exec(ctx, `
		INSERT INTO soloist.index_entries AS e (scope, id, version, repository, scan, words, data)
		SELECT DISTINCT ON (id, version) $1, id, version, '', 'new', words, data - '{origin,dependencies,namespaces,core,transitive}'::text[]
		FROM `+held+` held
		ORDER BY id, version, data ? 'opaque', inventory DESC
		ON CONFLICT (scope, id, version, repository) DO UPDATE SET words = excluded.words, data = excluded.data WHERE e.data <> excluded.data`, s.Scope)
	return err
}
