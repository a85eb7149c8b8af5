package netfilter

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// legacyBudget bounds the memory for the tables of iptables-legacy, which the kernel can only copy whole. It holds
// some 6,000 rules. The nat table is read last, since that is the one that grows with the number of Services.
const legacyBudget = 2 << 20

// ErrLargeNAT means that the nat table of iptables-legacy was left out, and that all the tables that filter were read.
var ErrLargeNAT = errors.New("it is too large")

var legacyPriorities = map[string]int32{"raw": -300, "mangle": -150, "nat": dnatPriority, "filter": 0, "security": 50}

// legacyLayout describes struct ipt_entry or ip6t_entry, and where to ask for them.
type legacyLayout struct {
	family                       uint8
	domain, level                int
	names                        string
	addressLen                   int
	flags, targetOffset, packets int
	gotoFlag                     uint8
}

var (
	legacy4 = legacyLayout{unix.NFPROTO_IPV4, unix.AF_INET, unix.IPPROTO_IP, "/proc/thread-self/net/ip_tables_names", 4, 82, 88, 96, 2}
	legacy6 = legacyLayout{unix.NFPROTO_IPV6, unix.AF_INET6, unix.IPPROTO_IPV6, "/proc/thread-self/net/ip6_tables_names", 16, 131, 140, 152, 4}
)

// extensionLen is the size of the header of a match or a target: its length, name and revision.
const extensionLen = 32

// legacyTable is a copy of a table. A chain is a run of entries, and a jump holds the offset of its first.
type legacyTable struct {
	legacyLayout
	name    string
	memory  []byte
	entries fields
	starts  map[string]int
	// policies holds the offset of each base chain's last entry.
	policies map[string]int
	chainAt  map[int]string
}

// legacyChains returns the base chains of the tables that exist, because asking for any other would create it.
func legacyChains(is4 bool) (chains []baseChain, release func(), err error) {
	layout := legacy6
	if is4 {
		layout = legacy4
	}
	var tables []*legacyTable
	release = func() {
		for _, t := range tables {
			_ = unix.Munmap(t.memory)
		}
	}
	names, err := os.ReadFile(layout.names)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, release, nil
	}
	budget := legacyBudget
	for _, name := range iptablesTables {
		if !slices.Contains(strings.Fields(string(names)), name) {
			continue
		}
		t, readErr := layout.read(name, budget)
		if readErr != nil {
			err = cmp.Or(err, fmt.Errorf("cannot read the table %s of iptables-legacy: %w", name, readErr))
			continue
		}
		tables, budget = append(tables, t), budget-len(t.entries)
		for hook, chain := range iptablesChains {
			if _, ok := t.policies[chain]; ok {
				chains = append(chains, baseChain{table: t, name: chain, hook: uint32(hook), priority: legacyPriorities[name], nat: name == "nat"})
			}
		}
	}
	return chains, release, err
}

// LegacyChainNames returns the chains in a table of iptables-legacy, which must exist. It needs no program.
func LegacyChainNames(is4 bool, table string) ([]string, error) {
	layout := legacy6
	if is4 {
		layout = legacy4
	}
	t, err := layout.read(table, math.MaxInt)
	if err != nil {
		return nil, fmt.Errorf("cannot read the table %s of iptables-legacy: %w", table, err)
	}
	return slices.Collect(maps.Keys(t.starts)), unix.Munmap(t.memory)
}

func (l legacyLayout) read(name string, budget int) (*legacyTable, error) {
	fd, err := unix.Socket(l.domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	get := func(option uintptr, buffer []byte) error {
		copy(buffer, name)
		length := uint32(len(buffer))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(l.level), option, uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&length)), 0)
		if errno != 0 {
			return errno
		}
		return nil
	}
	const (
		getInfo, getEntries = 64, 65
		// These are offsets in struct ipt_getinfo and struct ipt_get_entries.
		validHooks, hookEntries, underflows, infoSize, infoLen = 32, 36, 56, 80, 84
		entriesSize, entriesStart                              = 32, 40
	)
	info := make(fields, infoLen)
	if err := get(getInfo, info); err != nil {
		return nil, err
	}
	size := int(info.uint32(infoSize))
	if size > budget && name == "nat" {
		return nil, ErrLargeNAT
	} else if size > budget {
		return nil, errors.New("it is too large")
	}
	// Unlike the heap, a mapping goes back to the kernel as soon as it is released.
	memory, err := unix.Mmap(-1, 0, entriesStart+size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, err
	}
	binary.NativeEndian.PutUint32(memory[entriesSize:], uint32(size))
	if err := get(getEntries, memory); err != nil {
		_ = unix.Munmap(memory)
		return nil, err
	}

	t := &legacyTable{legacyLayout: l, name: name, memory: memory, entries: memory[entriesStart:],
		starts: map[string]int{}, policies: map[string]int{}, chainAt: map[int]string{}}
	for hook, chain := range iptablesChains {
		if info.uint32(validHooks)&(1<<hook) != 0 {
			t.starts[chain], t.policies[chain] = int(info.uint32(hookEntries+4*hook)), int(info.uint32(underflows+4*hook))
		}
	}
	for offset := 0; offset < size; offset = t.next(offset) {
		if target, _, info := extension(t.target(offset)); target == "ERROR" { // the head of a user's chain
			chain := cString(info)
			t.starts[chain], t.chainAt[t.next(offset)] = t.next(offset), chain
		}
	}
	return t, nil
}

// next relies on the kernel, which has checked every offset of the table.
func (t *legacyTable) next(offset int) int {
	return offset + max(int(t.entries.uint16(offset+t.targetOffset+2)), 1)
}

func (t *legacyTable) target(offset int) fields {
	return t.entries[min(offset+int(t.entries.uint16(offset+t.targetOffset)), len(t.entries)):]
}

func extension(f fields) (name string, revision uint8, info fields) {
	return cString(f.bytes(2, extensionLen-3)), f.uint8(extensionLen - 1), f.bytes(extensionLen, max(int(f.uint16(0))-extensionLen, 0))
}

func (t *legacyTable) policy(chain string) (outcome, error) {
	return t.outcome(chain, t.policies[chain], 0, marks{}), nil
}

func (t *legacyTable) evaluate(chain string, v *view, visit func(outcome) bool) error {
	end, isBase := t.policies[chain]
	if !isBase {
		end = len(t.entries) // it ends with a RETURN
	}
	for offset, position := t.starts[chain], 1; offset < end; offset, position = t.next(offset), position+1 {
		if matches := t.matches(offset, v); matches != No {
			o := t.outcome(chain, offset, position, v.marks)
			if o.matches = matches; !visit(o) {
				break
			}
		}
	}
	return nil
}

func (t *legacyTable) matches(offset int, v *view) Truth {
	const inLink, outLink, source, destination, fragment, protocol = 0x01, 0x02, 0x08, 0x10, 0x20, 0x40 // the inversion flags
	entry, n := t.entries[offset:], t.addressLen
	inverted := func(flag uint8) bool { return entry.uint8(t.flags+1)&flag != 0 }
	holds := func(flag uint8, b bool) Truth { return truth(b).invertedIf(inverted(flag)) }
	links, wantProtocol := entry[4*n:], entry.uint16(4*n+4*unix.IFNAMSIZ)
	result := min(
		v.inNetwork(v.Source.Addr(), entry, entry[2*n:]).invertedIf(inverted(source)),
		v.inNetwork(v.Destination.Addr(), entry[n:], entry[3*n:]).invertedIf(inverted(destination)),
		holds(inLink, equalUnderMask(v.in.paddedName(), links, links[2*unix.IFNAMSIZ:])),
		holds(outLink, equalUnderMask(v.out.paddedName(), links[unix.IFNAMSIZ:], links[3*unix.IFNAMSIZ:])),
		holds(protocol, wantProtocol == 0 || wantProtocol == uint16(v.Protocol)),
		holds(fragment, !v.is4() || entry.uint8(t.flags)&1 == 0),
	)
	const countersLen = 16
	for at := t.packets + countersLen; result != No && at < int(entry.uint16(t.targetOffset)); at += max(int(entry.uint16(at)), extensionLen) {
		result = min(result, v.match(extension(entry[at:])))
	}
	return result
}

func (t *legacyTable) outcome(chain string, offset, position int, before marks) outcome {
	o := outcome{
		Rule:  Rule{RuleID: RuleID{family: t.family, legacy: true, table: t.name, chain: chain, id: uint64(position)}, iptables: true, position: position},
		marks: before, packets: new(t.entries.uint64(offset + t.packets)),
	}
	name, revision, info := extension(t.target(offset))
	const returns = -5 // XT_RETURN
	switch code := int(int32(info.uint32(0))); {
	case name != "":
		o.applyTarget(name, revision, info)
	case code == -nfDrop-1:
		o.effect = Drops
	case code == returns:
		o.verdict = verdictReturn
	case code < 0:
		o.verdict = verdictAccept
	case t.chainAt[code] == "": // the rule has no target
	case t.entries.uint8(offset+t.flags)&t.gotoFlag != 0:
		o.verdict, o.target = verdictGoto, t.chainAt[code]
	default:
		o.verdict, o.target = verdictJump, t.chainAt[code]
	}
	return o
}
