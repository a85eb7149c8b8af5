package kernel

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// These are TCP's states.
const (
	tcpEstablished = 1
	tcpSynSent     = 2
	tcpListen      = 10
)

type listenerReader struct {
	socket socket
	noDiag bool // the kernel lacks sock_diag
}

// Listeners returns the listening TCP sockets of both families.
func (k *Kernel) Listeners() ([]Listener, error) {
	r := &k.listeners
	if !r.noDiag {
		found, err := r.fromDiag()
		if r.noDiag = unsupported(err) || errors.Is(err, unix.ENOENT); !r.noDiag {
			return found, err
		}
	}
	return listenersFromProc()
}

// fromDiag asks sock_diag for listening sockets only. The netlink library's call returns every socket, which
// is slow on a busy node.
func (r *listenerReader) fromDiag() ([]Listener, error) {
	var found []Listener
	for _, f := range families {
		replies, err := r.socket.execute(unix.NETLINK_SOCK_DIAG, diagRequest(f, 1<<tcpListen))
		if err != nil {
			return nil, fmt.Errorf("cannot list listening sockets: %w", err)
		}
		for _, reply := range replies {
			if listener, ok := parseDiag(reply.Data); ok {
				found = append(found, listener)
			}
		}
	}
	return found, nil
}

// ClientCgroups returns the cgroups that have opened a TCP connection, as opposed to accepting one on a listener.
// It reads every socket, which is slow on a busy node.
func (k *Kernel) ClientCgroups(listeners []Listener) (map[uint64]bool, error) {
	clients := map[uint64]bool{0: true} // nothing can be ruled out where the kernel names no cgroups
	if k.listeners.noDiag {
		return clients, nil
	}
	for _, f := range families {
		err := dump(unix.NETLINK_SOCK_DIAG, diagRequest(f, 1<<tcpEstablished|1<<tcpSynSent), func(reply []byte) bool {
			if s, ok := parseDiag(reply); ok && !clients[s.Cgroup] {
				clients[s.Cgroup] = !slices.ContainsFunc(listeners, func(l Listener) bool { return l.Addr.Port() == s.Addr.Port() })
			}
			return true
		})
		if err != nil {
			return nil, fmt.Errorf("cannot list connections: %w", err)
		}
	}
	return clients, nil
}

func diagRequest(f family, states uint32) netlink.Message {
	request := make([]byte, 56) // struct inet_diag_req_v2
	request[0], request[1] = byte(f.domain), unix.IPPROTO_TCP
	binary.NativeEndian.PutUint32(request[4:], states)
	return netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump}, Data: request}
}

// parseDiag returns the local end of a socket.
func parseDiag(reply []byte) (Listener, bool) {
	const (
		headerLen = 72 // struct inet_diag_msg
		cgroupID  = 21 // INET_DIAG_CGROUP_ID
	)
	if len(reply) < headerLen {
		return Listener{}, false
	}
	ip := netip.AddrFrom16([16]byte(reply[8:]))
	if reply[0] == unix.AF_INET {
		ip = netip.AddrFrom4([4]byte(reply[8:]))
	}
	s := Listener{
		Addr:  netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16(reply[4:])),
		UID:   binary.NativeEndian.Uint32(reply[64:]),
		Inode: binary.NativeEndian.Uint32(reply[68:]),
	}
	if id := attribute(reply[headerLen:], cgroupID); len(id) == 8 {
		s.Cgroup = binary.NativeEndian.Uint64(id)
	}
	return s, true
}

func listenersFromProc() ([]Listener, error) {
	var found []Listener
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) && path != "/proc/net/tcp" {
			continue
		}
		if err != nil {
			return nil, err
		}
		lines := bufio.NewScanner(file)
		lines.Scan() // the heading
		for lines.Scan() {
			listener, ok := parseProcListener(lines.Text())
			if !ok {
				break // the kernel lists all listening sockets first
			}
			found = append(found, listener)
		}
		if err := errors.Join(lines.Err(), file.Close()); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func parseProcListener(line string) (Listener, bool) {
	fields := strings.Fields(line)
	if len(fields) < 10 || fields[3] != "0A" {
		return Listener{}, false
	}
	hexIP, hexPort, _ := strings.Cut(fields[1], ":")
	words, errIP := hex.DecodeString(hexIP)
	port, errPort := strconv.ParseUint(hexPort, 16, 16)
	uid, errUID := strconv.ParseUint(fields[7], 10, 32)
	inode, errInode := strconv.ParseUint(fields[9], 10, 32)
	for i := 0; i+4 <= len(words); i += 4 { // the address is printed as 32-bit numbers in the host's byte order
		binary.NativeEndian.PutUint32(words[i:], binary.BigEndian.Uint32(words[i:]))
	}
	ip, ok := netip.AddrFromSlice(words)
	listener := Listener{Addr: netip.AddrPortFrom(ip.Unmap(), uint16(port)), Inode: uint32(inode), UID: uint32(uid)}
	return listener, ok && errors.Join(errIP, errPort, errUID, errInode) == nil
}
