package kernel

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unsafe"

	"github.com/coreos/go-iptables/iptables"
	"golang.org/x/sys/unix"
)

const (
	// smallTable is the number of rules that can be listed in a few milliseconds. Listing holds the xtables lock,
	// which kube-proxy needs, so larger tables are read with iptables-save.
	smallTable = 2000
	// rereadPeriod is the time between reads of a large, changing table that held kube-proxy's rules when last read.
	rereadPeriod = 5 * time.Minute
	// Any other large table is read again only after readBackoffFactor times as long as the last read took.
	readBackoffFactor = 100
)

// legacyReader reads one IP family's legacy nat table. The kernel can only copy such a table whole, but
// reports its size cheaply, so the table is reread only when its size changes.
type legacyReader struct {
	size     tableSize // when last read
	found    bool
	nextRead time.Time
}

type tableSize struct {
	rules, bytes uint32
	// builtIn holds the bytes in each built-in chain, which do not change with the Services.
	builtIn [unix.NF_INET_NUMHOOKS]uint32
}

func (r *legacyReader) invalidate() { r.nextRead = time.Time{} }

func (r *legacyReader) read(ctx context.Context, f family) (bool, error) {
	if exists, err := f.hasLegacyTable("nat"); err != nil || !exists {
		*r = legacyReader{}
		return false, err
	}
	size, err := f.legacySize("nat")
	if err != nil {
		return false, err
	}
	small := size.rules <= smallTable
	flushed := size.rules < r.size.rules*3/4
	if size == r.size || !flushed && time.Now().Before(r.nextRead) {
		return r.found, nil
	}

	start, found := time.Now(), false
	visit := func(line string) { found = found || strings.HasPrefix(line, "-A "+servicesChain+" ") }
	if small {
		err = f.listLegacyServices(visit)
	}
	if !small || err != nil { // listing fails if the chain is missing or the lock is busy
		err = save(ctx, f.program(IPTablesLegacy), "nat", visit)
	}
	if err != nil {
		return false, err
	}
	*r = legacyReader{size: size, found: found}
	switch {
	case small:
	case found:
		r.nextRead = time.Now().Add(rereadPeriod)
	default:
		r.nextRead = time.Now().Add(readBackoffFactor * time.Since(start))
	}
	return found, nil
}

func (f family) listLegacyServices(visit func(line string)) error {
	path, err := findProgram(f.program(IPTablesLegacy))
	if err != nil {
		return err
	}
	table, err := iptables.New(iptables.Path(path), iptables.Timeout(1))
	if err != nil {
		return err
	}
	rules, err := table.List("nat", servicesChain)
	for _, rule := range rules {
		visit(rule)
	}
	return err
}

func (f family) legacySize(table string) (tableSize, error) {
	fd, err := unix.Socket(f.domain, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if errors.Is(err, unix.EPERM) {
		return tableSize{}, errors.New("that takes root, with the capability NET_RAW")
	}
	if err != nil {
		return tableSize{}, err
	}
	defer unix.Close(fd)

	const getInfo = 64 // IPT_SO_GET_INFO and IP6T_SO_GET_INFO
	var info struct {  // struct ipt_getinfo
		name         [32]byte
		_            uint32
		starts, ends [unix.NF_INET_NUMHOOKS]uint32
		rules, bytes uint32
	}
	copy(info.name[:], table)
	length := uint32(unsafe.Sizeof(info))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(f.level), getInfo,
		uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&length)), 0)
	if errno != 0 {
		return tableSize{}, fmt.Errorf("the %s table's size: %w", table, errno)
	}
	size := tableSize{rules: info.rules, bytes: info.bytes}
	for hook := range size.builtIn {
		size.builtIn[hook] = info.ends[hook] - info.starts[hook]
	}
	return size, nil
}
