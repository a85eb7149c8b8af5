package kernel

import (
	"strings"
	"testing"
)

const savedWithPortmap = `*nat
:OUTPUT ACCEPT [0:0]
:CNI-DN-1 - [0:0]
:KUBE-KUBELET-CANARY - [0:0]
:KUBE-MARK-MASQ - [0:0]
:KUBE-NODEPORTS - [0:0]
:KUBE-POSTROUTING - [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-SVC-NPX46M4PTMTKRN6Y - [0:0]
-A OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A OUTPUT -d 192.0.2.1/32 -j KUBE-NODEPORTS
-A POSTROUTING -m comment --comment "kubernetes postrouting rules" -j KUBE-POSTROUTING
-A CNI-DN-1 -s 127.0.0.1/32 -j KUBE-MARK-MASQ
-A KUBE-SERVICES -d 10.96.0.1/32 -j KUBE-SVC-NPX46M4PTMTKRN6Y
COMMIT`

func scriptFor(saved string) string {
	r := newRemoval(isProxyChain)
	for line := range strings.SplitSeq(saved, "\n") {
		r.visit(line)
	}
	return r.script("nat")
}

func TestRemovalSparesWhatOthersJumpTo(t *testing.T) {
	want := `*nat
:KUBE-NODEPORTS - [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-SVC-NPX46M4PTMTKRN6Y - [0:0]
-D OUTPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-X KUBE-SERVICES
-X KUBE-SVC-NPX46M4PTMTKRN6Y
COMMIT
`
	if got := scriptFor(savedWithPortmap); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func FuzzRemoval(f *testing.F) {
	f.Add(savedWithPortmap)
	f.Fuzz(func(t *testing.T, saved string) {
		for line := range strings.Lines(scriptFor(saved)) {
			line = strings.TrimSuffix(line, "\n")
			chain := strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(line, ":"), "-X "), " - [0:0]")
			if words := strings.Fields(line); words[0] == "-D" {
				chain = words[len(words)-1]
			}
			if line != "*nat" && line != "COMMIT" && !isProxyChain(chain) {
				t.Errorf("%q touches someone else's rules", line)
			}
		}
	})
}
