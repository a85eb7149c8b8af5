package netfilter

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Effect is what a rule does to a packet, worded for a message.
type Effect string

// The effects that can break a connection to a Service.
const (
	Drops      Effect = "drops"
	Rejects    Effect = "rejects"
	Untracks   Effect = "turns off connection tracking for"
	Redirects  Effect = "redirects"
	SetsSource Effect = "changes the source address of"
	SkipsNAT   Effect = "keeps the proxy's rules from seeing"
)

// Hit is a rule, or a chain's policy, that has or may have an Effect on a Packet.
type Hit struct {
	Rule
	Effect Effect
	// Certain is false if the hit depends on a condition that could not be evaluated.
	Certain bool
	// BeforeConntrack is set if the rule sees the packet before conntrack does, and AfterProxy if kube-proxy's
	// NAT rules see it before the rule does.
	BeforeConntrack, AfterProxy bool
}

// Result is the outcome of Walk.
type Result struct {
	// Hits are in the order in which the packet meets them.
	Hits []Hit
	// Counters holds the packet count of each rule that may match, and has a counter.
	Counters map[RuleID]uint64
	// Chains names the chains that the packet may enter, which shows what program wrote them.
	Chains []string
	// RoutingMark holds the bits of the packet's mark that are known to be set when it is routed.
	RoutingMark uint32
	// Err says which rules could not be read. The hits among the others stand.
	Err error
}

// The priorities at which conntrack and NAT see a packet.
const (
	conntrackPriority = -200
	dnatPriority      = -100
	snatPriority      = 100
)

const (
	servicesChain  = "KUBE-SERVICES"
	kubeProxyTable = "kube-proxy"
	// masqueradeBit is the bit of the mark that kube-proxy's NAT rules may set.
	masqueradeBit = 0x4000
	// maxDepth and maxChains bound the work on a rule set that changes while it is read, or branches at every step.
	maxDepth, maxChains = 32, 2000
)

type verdict int8

const (
	verdictContinue verdict = iota
	verdictAccept
	verdictReturn
	verdictJump
	verdictGoto
)

// outcome is one rule, evaluated for one packet.
type outcome struct {
	Rule
	matches Truth
	// The remaining fields say what happens if it matches.
	effect  Effect
	verdict verdict
	target  string
	marks
	// packets is nil if no counter counts just the packets that match.
	packets *uint64
}

// table is a table of nftables or of iptables-legacy.
type table interface {
	// evaluate calls visit with each rule of a chain that may match, until it returns false.
	evaluate(chain string, v *view, visit func(outcome) bool) error
	// policy returns what happens to a packet that reaches the end of a base chain.
	policy(chain string) (outcome, error)
}

// baseChain is a chain that is attached to a hook.
type baseChain struct {
	table
	name      string
	hook      uint32
	priority  int32
	nat       bool
	kubeProxy bool
}

// position returns the priority at which the chain runs. All NAT chains run at NAT's own, in the order of theirs.
func (c baseChain) position() int32 {
	switch {
	case c.dnat():
		return dnatPriority - 1
	case c.nat:
		return snatPriority
	}
	return c.priority
}

func (c baseChain) dnat() bool {
	return c.nat && (c.hook == unix.NF_INET_PRE_ROUTING || c.hook == unix.NF_INET_LOCAL_OUT)
}

// Reader evaluates the rules of the caller's network namespace. The zero value is ready for use.
type Reader struct {
	// lock allows one walk at a time, which bounds the memory in use.
	lock sync.Mutex
	nft  nftIndex
}

// Walk follows a packet through every chain on its way. Where a rule's conditions cannot be evaluated, known
// may say whether it matches.
func (r *Reader) Walk(p Packet, known map[RuleID]Truth) Result {
	r.lock.Lock()
	defer r.lock.Unlock()
	chains, nftErr := r.nft.baseChains(p.family())
	legacy, release, legacyErr := legacyChains(p.is4())
	defer release()
	chains = slices.Concat(chains, legacy)
	slices.SortStableFunc(chains, func(a, b baseChain) int {
		return cmp.Or(cmp.Compare(a.position(), b.position()), cmp.Compare(a.priority, b.priority))
	})

	w := walker{view: view{Packet: p}, known: known, Result: Result{Counters: map[RuleID]uint64{}, Err: cmp.Or(nftErr, legacyErr)}}
	if p.Step != Request {
		w.connection.value = p.Mark
	}
	for i, h := range p.hooks() {
		w.hook = h
		for _, c := range chains {
			// Only the first packet meets NAT chains, and not again when it comes in over loopback.
			if c.hook == h.number && (!c.nat || p.Step == Request && (i == 0 || !c.dnat())) {
				w.advance(i, c.position())
				w.walkBase(c)
			}
		}
		if i == 0 {
			w.RoutingMark = w.packet.value &^ w.packet.unknown
		}
	}
	return w.Result
}

type walker struct {
	view
	Result
	known map[RuleID]Truth
	base  baseChain
	// proxy is the first base chain that has led to kube-proxy's NAT rules, if any has.
	proxy      *baseChain
	translated bool
}

// advance sets the addresses and the conntrack state that the packet has at a priority of its nth hook.
func (w *walker) advance(n int, priority int32) {
	before, after := w.Original, w.Translated
	if w.Step == Reply {
		before, after = after.reversed(), before.reversed()
	}
	dnat := n > 0 || priority >= dnatPriority
	snat := n > 1 && w.number != unix.NF_INET_POST_ROUTING || n > 0 && w.number != unix.NF_INET_FORWARD && priority > snatPriority
	w.Tuple, w.state, w.status = before, stateEstablished, statusConfirmed|statusSeenReply
	if dnat {
		w.Destination = after.Destination
	}
	if snat {
		w.Source = after.Source
	}
	switch w.Step {
	case Request:
		w.state, w.status = stateNew, 0
	case FollowUp:
		w.status |= statusAssured
	case Reply:
	}
	if w.Original.Destination != w.Translated.Destination && (dnat || w.Step != Request) {
		w.status |= statusDNAT
		if w.Step == Request && !w.translated {
			w.packet.unknown, w.translated = w.packet.unknown|masqueradeBit, true
		}
	}
	if w.Original.Source != w.Translated.Source && (snat || w.Step != Request) {
		w.status |= statusSNAT
	}
	if n == 0 && priority < conntrackPriority {
		w.state, w.status = stateInvalid, 0
	}
}

func (w *walker) walkBase(c baseChain) {
	w.base = c
	if c.kubeProxy {
		w.meetProxy()
		return
	}
	if ended := w.walk(c.name, Yes, 0); ended != Yes {
		policy, err := c.policy(c.name)
		w.Err = cmp.Or(w.Err, err)
		w.record(policy, ended.not())
	}
}

func (w *walker) meetProxy() {
	if w.base.dnat() && w.proxy == nil {
		w.proxy = new(w.base)
	}
}

// walk follows a chain, which the packet enters for certain or maybe. It returns whether a packet that enters
// is accepted there. It goes on past a drop, since one rule that may drop does not make the next any less certain to.
func (w *walker) walk(chain string, entered Truth, depth int) (ended Truth) {
	if w.Chains = append(w.Chains, chain); depth > maxDepth || len(w.Chains) > maxChains {
		w.Err = cmp.Or(w.Err, errors.New("the rules branch too often to be followed"))
		return Maybe
	}
	here := Yes // whether a packet that enters gets as far as the next rule
	err := w.base.evaluate(chain, &w.view, func(o outcome) bool {
		if answer, ok := w.known[o.RuleID]; ok && o.matches == Maybe {
			o.matches = answer
		}
		if w.base.dnat() && (o.verdict == verdictAccept || o.verdict == verdictReturn && depth == 0) && o.effect == "" && o.iptables {
			o.effect = SkipsNAT
		}
		taken := min(here, o.matches)
		applies := min(entered, taken)
		if w.record(o, applies); applies == No {
			return true
		}
		w.marks = marks{w.packet.set(o.packet, applies), w.connection.set(o.connection, applies)}

		var ends Truth
		switch {
		case o.verdict == verdictAccept:
			ends = o.matches
		case o.target == servicesChain:
			w.meetProxy()
		case o.verdict == verdictJump || o.verdict == verdictGoto:
			ends = min(o.matches, w.walk(o.target, applies, depth+1))
		}
		ended, here = max(ended, min(here, ends)), min(here, ends.not())
		if o.verdict == verdictReturn || o.verdict == verdictGoto {
			here = min(here, o.matches.not())
		}
		return here != No
	})
	if err != nil {
		w.Err = cmp.Or(w.Err, err)
		return max(ended, Maybe)
	}
	return ended
}

func (w *walker) record(o outcome, applies Truth) {
	if o.packets != nil {
		w.Counters[o.RuleID] = *o.packets
	}
	if o.effect == "" || applies == No {
		return
	}
	o.expressions = slices.Clone(o.expressions)
	w.Hits = append(w.Hits, Hit{
		Rule: o.Rule, Effect: o.effect, Certain: applies == Yes, BeforeConntrack: w.state == stateInvalid,
		// The order of two chains with the same priority cannot be read.
		AfterProxy: w.proxy != nil && w.base.dnat() && (w.proxy.table == w.base.table || w.proxy.priority < w.base.priority),
	})
}
