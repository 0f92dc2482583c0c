package index

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/internal/fault"
	"github.com/soloist/soloist/internal/pgtest"
	"github.com/soloist/soloist/internal/standin"
)

// has lists what the members have, by the index's entries.
func (n *node) has() (refs []string) {
	for _, e := range must(n.Search(n.t.Context(), Query{}))(n.t).Items {
		refs = append(refs, e.String())
	}
	return refs
}

func (n *node) awaitEntries(want ...string) {
	n.t.Helper()
	pgtest.Await(n.t, "the entries to change", func() bool { return slices.Equal(n.has(), want) })
}

func TestTwoMembersWithOneIDKeepAnInventoryEach(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	first, second := start(t, pool, "twin", Config{}), start(t, pool, "twin", Config{})
	first.put(core("g:a", "1"))
	second.put(core("g:a", "2"))
	expect(t, first.has(), "g:a/1", "g:a/2")

	// The twin that stays is no successor of the one that leaves.
	first.stop()
	second.put(core("g:a", "3"))
	expect(t, second.has(), "g:a/1", "g:a/3")
}

func TestAnInventoryIsGivenUpAfterAnAbsenceButNotARestart(t *testing.T) {
	t.Parallel()
	pool, config := pgtest.Pool(t), Config{ReclaimAfter: time.Millisecond}
	app := start(t, pool, "app", Config{})
	app.put(core("g:a", "1"))
	app.stop()
	app = start(t, pool, "app", config)
	app.do(CleanupTask)
	expect(t, app.has(), "g:a/1")
	app.put(core("g:a", "2"))
	expect(t, app.has(), "g:a/2")

	other := start(t, pool, "other", config)
	other.put(core("g:b", "1"))
	other.stop()
	app.awaitEntries("g:a/2")
}

func TestAHalfWrittenFileIsNotUninstalledByARestart(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	pgtest.Must(t, errors.Join(standin.WriteDescriptor(dir, "g:a", "1"), standin.WriteDescriptor(dir, "g:b", "1")))
	pool, config := pgtest.Pool(t), Config{Sources: extension.Sources{ExtensionDirs: []string{dir}}}
	n := start(t, pool, "a", config)
	n.awaitEntries("g:a/1", "g:b/1")
	n.stop()

	pgtest.Must(t, errors.Join(os.Truncate(standin.DescriptorPath(dir, "g:a"), 20), os.Remove(standin.DescriptorPath(dir, "g:b"))))
	n = start(t, pool, "a", config)
	<-n.published
	n.settle()
	expect(t, n.has(), "g:a/1")
	expectText(t, n.overview().Problems, "g%3Aa.xed")

	pgtest.Must(t, standin.WriteDescriptor(dir, "g:a", "2"))
	n.awaitEntries("g:a/2")
	expect(t, n.overview().Problems)
}

func TestABadInventoryChangesNothing(t *testing.T) {
	t.Parallel()
	n := start(t, pgtest.Pool(t), "a", Config{})
	n.put(installed("g:a", "1", "wiki:main"), installed(" g:a ", "1", "wiki:sub"))
	for want, inventory := range map[string][]extension.Extension{
		"extension 2: the version is missing": {core("g:b", "1"), core("g:c", "")},
		`"main" is neither {root} nor`:        {installed("g:b", "2", "main")},
		"the limit is 50000":                  make([]extension.Extension, MaxInventory+1),
	} {
		err := n.Publish(t.Context(), inventory)
		if expectText(t, err, want); !errors.Is(err, fault.Invalid) {
			t.Errorf("%v is not the caller's fault", err)
		}
	}
	expect(t, n.has(), "g:a/1")
	expect(t, must(n.Search(t.Context(), Query{}))(t).Items[0].Namespaces, "wiki:main", "wiki:sub")
}

func TestTheIndexOfADepartedMemberIsPruned(t *testing.T) {
	t.Parallel()
	pool := pgtest.Pool(t)
	stays, leaves := start(t, pool, "stays", Config{PerMember: true}), start(t, pool, "leaves", Config{PerMember: true})
	stays.put(core("g:a", "1"))
	leaves.put(core("g:b", "1"))
	leaves.stop()
	must(stays.Prune(t.Context(), time.Hour, 0))(t)
	expect(t, leaves.has(), "g:b/1")
	pgtest.Exec(t, pool, "UPDATE soloist.members SET gone_at = gone_at - interval '2 hours'")
	must(stays.Prune(t.Context(), time.Hour, 0))(t)
	expect(t, slices.Concat(stays.has(), leaves.has()), "g:a/1")
}
