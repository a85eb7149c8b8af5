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
	"strconv"
	"strings"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const tcpListen = 10 // TCP_LISTEN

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
	const (
		requestLen = 56 // struct inet_diag_req_v2
		replyLen   = 72 // struct inet_diag_msg
	)
	var found []Listener
	for _, f := range families {
		request := make([]byte, requestLen)
		request[0], request[1] = byte(f.domain), unix.IPPROTO_TCP
		binary.NativeEndian.PutUint32(request[4:], 1<<tcpListen)
		replies, err := r.socket.execute(unix.NETLINK_SOCK_DIAG, netlink.Message{
			Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | netlink.Dump},
			Data:   request,
		})
		if err != nil {
			return nil, fmt.Errorf("cannot list listening sockets: %w", err)
		}
		for _, reply := range replies {
			if len(reply.Data) < replyLen {
				continue
			}
			ip := netip.AddrFrom16([16]byte(reply.Data[8:]))
			if f.domain == unix.AF_INET {
				ip = netip.AddrFrom4([4]byte(reply.Data[8:]))
			}
			found = append(found, Listener{
				Addr:  netip.AddrPortFrom(ip.Unmap(), binary.BigEndian.Uint16(reply.Data[4:])),
				Inode: binary.NativeEndian.Uint32(reply.Data[68:]),
			})
		}
	}
	return found, nil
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
	inode, errInode := strconv.ParseUint(fields[9], 10, 32)
	for i := 0; i+4 <= len(words); i += 4 { // the address is printed as 32-bit numbers in the host's byte order
		binary.NativeEndian.PutUint32(words[i:], binary.BigEndian.Uint32(words[i:]))
	}
	ip, ok := netip.AddrFromSlice(words)
	return Listener{netip.AddrPortFrom(ip.Unmap(), uint16(port)), uint32(inode)}, ok && errors.Join(errIP, errPort, errInode) == nil
}
