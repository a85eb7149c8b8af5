package lab

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"

	"github.com/mooring-dev/mooring/test/internal/process"
)

// InPod calls f in the network namespace of a pod of this host, as [Host.InNetwork] does in the host's.
func (h *Host) InPod(pod *Pod, f func() error) error {
	errOtherPod := errors.New("another pod's namespace")
	namespaces, _ := filepath.Glob(filepath.Join(h.Root(), "run/netns/*"))
	for _, namespace := range namespaces {
		found := false
		err := process.InNetwork(namespace, func() error {
			addresses, _ := net.InterfaceAddrs() // a namespace that is going away has none
			if found = slices.ContainsFunc(addresses, func(a net.Addr) bool { return a.(*net.IPNet).IP.Equal(pod.IP.AsSlice()) }); !found {
				return errOtherPod
			}
			return f()
		})
		if found {
			return err
		}
	}
	return fmt.Errorf("no pod on %s has the address %s", h.Name, pod.IP)
}
