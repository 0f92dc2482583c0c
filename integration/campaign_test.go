package integration

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/soloist/soloist/internal/pgtest"
)

var (
	campaignSeed   = flag.Uint64("seed", 0, "the seed of the first campaign; 0 for a random one")
	campaignSeeds  = flag.Int("seeds", 1, "how many campaigns run side by side, with consecutive seeds")
	campaignFaults = flag.Int("faults", 16, "how many faults each campaign has")
	campaignClocks = flag.Bool("clocks", false, "put the members' clocks five minutes apart; this compiles the standard library anew")
	withMutants    = flag.Bool("mutants", false, "show that the checker fails workers that lack a guard")
)

// campaignLease is short, so that a few seconds of a fault outlast every timeout.
const campaignLease = "--lease=1s"

const maxPlayers = 5

// holds are how long faults last: from less than a heartbeat to more than it
// takes for a member to be declared gone.
var holds = []time.Duration{0, 100 * time.Millisecond, 400 * time.Millisecond, 800 * time.Millisecond, 1500 * time.Millisecond, 4 * time.Second}

// fault is one that took effect.
type fault struct {
	faultKind
	target string
	at     time.Time
	// Its episode lasted from one calm to the next.
	from, until time.Time
}

// campaign does faults to a stage under load.
type campaign struct {
	*load
	kinds, deck []faultKind
	random      *rand.Rand
	faults      []fault
}

func newCampaign(t testing.TB, seed uint64, binary string, skew time.Duration, kinds ...faultKind) *campaign {
	s := newStage(t, campaignLease)
	s.replicate()
	s.cast(binary, (&[maxPlayers]time.Duration{0, skew, -skew, 0, skew})[:maxPlayers-2+seed%3]...)
	c := &campaign{load: s.startLoad(seed), kinds: kinds, random: rand.New(rand.NewPCG(seed, 0))}
	c.publishFlaws()
	return c
}

// draw deals the next few faults from a shuffled deck, so that every kind comes
// up before any comes again.
func (c *campaign) draw() (hand []faultKind) {
	for size := 1 + c.random.IntN(3); len(hand) < size; c.deck = c.deck[1:] {
		if len(c.deck) == 0 {
			c.deck = slices.Clone(c.kinds)
			c.random.Shuffle(len(c.deck), func(i, j int) { c.deck[i], c.deck[j] = c.deck[j], c.deck[i] })
		}
		next := c.deck[0]
		if slices.ContainsFunc(hand, func(k faultKind) bool {
			return k.alone || next.alone || k.name == next.name || k.on != "" && k.on == next.on
		}) {
			break
		}
		hand = append(hand, next)
	}
	return hand
}

// episode does up to three faults at once, undoes them, and waits for calm.
// Half of those that hit a member hit the singleton.
func (c *campaign) episode() {
	var (
		leader = c.awaitCalm()
		from   = time.Now()
		first  = len(c.faults)
		heals  []func()
	)
	for _, kind := range c.draw() {
		time.Sleep(time.Duration(c.random.Int64N(int64(400 * time.Millisecond))))
		target, at := pick(c.random, leader, pick(c.random, c.players...)), time.Now()
		// What a fault draws must not depend on whether the one before took effect.
		if heal := kind.inject(c.stage, target, rand.New(rand.NewPCG(c.random.Uint64(), 0))); heal != nil {
			heals, c.faults = append(heals, heal), append(c.faults, fault{faultKind: kind, target: cmp.Or(kind.on, target.id), at: at, from: from})
		}
	}
	time.Sleep(pick(c.random, holds...))
	for _, heal := range heals {
		heal()
	}
	for _, p := range c.players {
		if p.leaving {
			p.awaitExit()
			p.enter()
		}
	}
	c.awaitCalm()
	for i := first; i < len(c.faults); i++ {
		c.faults[i].until = time.Now()
	}
}

// run does at least so many faults, lets the work end, and judges it.
func (c *campaign) run(faults int) *verdict {
	defer func() {
		if c.t.Failed() { // the cluster did not come back
			c.t.Logf("seed %d\n%s", c.seed, evidence{faults: c.faults}.timeline(time.Now(), 2*time.Minute, ""))
		}
	}()
	for len(c.faults) < faults {
		c.episode()
	}
	c.stop()
	// What is still missing when patience ends is lost.
	for deadline := time.Now().Add(pgtest.Patience); ; time.Sleep(500 * time.Millisecond) {
		if late := time.Now().After(deadline); late || !c.busy() {
			if v := judge(c.gather()); late || !v.awaits {
				return v
			}
		}
	}
}

func TestTheGuaranteesHoldThroughACampaignOfFaults(t *testing.T) {
	t.Parallel()
	binary, skew, kinds := workerBinary, time.Duration(0), faultKinds
	if *campaignClocks {
		binary, skew, kinds = skewableClock(t).build(t), clockSkew, append(slices.Clone(kinds), setClock)
	}
	var (
		mu    sync.Mutex
		total = counts{}
		first = cmp.Or(*campaignSeed, 1+rand.Uint64N(1e6))
	)
	t.Cleanup(func() { t.Logf("in all:\n%s", total) })
	for seed := first; seed < first+uint64(*campaignSeeds); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			v := newCampaign(t, seed, binary, skew, kinds...).run(*campaignFaults)
			if len(v.violations) > 0 {
				t.Errorf("to do the same faults again: -seed %d -faults %d -clocks=%t\n%s", seed, *campaignFaults, *campaignClocks, v)
			}
			for _, name := range []string{ticksDue, appCalls, writesAcknowledged, eventsOwed, noticesOwed, crawls} {
				if v.counts[name] == 0 {
					t.Errorf("the campaign proves nothing, with no %s", name)
				}
			}
			mu.Lock()
			defer mu.Unlock()
			for name, n := range v.counts {
				total[name] += n
			}
		})
	}
}

func TestTheCheckerFailsAWorkerThatLacksAGuard(t *testing.T) {
	if !*withMutants {
		t.Skip("give -mutants")
	}
	for name, mutant := range map[string]struct {
		source overlay
		faults []faultKind
		want   string
	}{
		"the fence": {
			patched(t, "../lock/term.go", "soloist.fence(%d, '%s')", "%d, '%s'", "soloist.fence($1, $2::text::uuid)", "$1::bigint, $2::text"),
			[]faultKind{endLockBackend}, staleClaims,
		},
		"the mail claim": {
			patched(t, "../mail/claim.go", "SET state = 'sending', member", "SET member", "claim, hold, s.Relay", "claim, time.Duration(0), s.Relay"),
			[]faultKind{handover}, mailRepeated,
		},
	} {
		// The same faults must leave the real worker blameless.
		for _, guarded := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s in place: %t", name, guarded), func(t *testing.T) {
				t.Parallel()
				binary := workerBinary
				if !guarded {
					binary = mutant.source.build(t)
				}
				v := newCampaign(t, 3, binary, 0, mutant.faults...).run(40)
				t.Logf("%s: %d", mutant.want, v.counts[mutant.want])
				if guarded && len(v.violations) > 0 || !guarded && v.counts[mutant.want] == 0 {
					t.Errorf("the verdict is\n%s\n%s", v.counts, v)
				}
			})
		}
	}
}

type counts map[string]int

func (c counts) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(&text, "%7d  %s\n", c[name], name)
	}
	return text.String()
}
