package kernel

import (
	"net"
	"slices"
	"testing"
)

func TestBothWaysOfListingAgree(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	var k Kernel
	defer k.Close()

	var found []Listener
	for _, list := range []func() ([]Listener, error){k.Listeners, listenersFromProc} {
		all, err := list()
		i := slices.IndexFunc(all, func(l Listener) bool { return l.Addr.String() == listener.Addr().String() })
		if i < 0 {
			t.Fatalf("%s is not among %v: %v", listener.Addr(), all, err)
		}
		found = append(found, all[i])
	}
	found[0].Cgroup = 0 // /proc does not name it
	if found[0] != found[1] || found[0].Inode == 0 {
		t.Errorf("got %v", found)
	}
}

func FuzzParseProcListener(f *testing.F) {
	f.Add("0: 0100007F:2809 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 4711 1")
	f.Fuzz(func(t *testing.T, line string) {
		if l, ok := parseProcListener(line); ok && !l.Addr.IsValid() {
			t.Errorf("accepted %v", l)
		}
	})
}
