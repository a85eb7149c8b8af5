package uninstall

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/podnet"
)

// removeNetwork tells every member of the pod network to leave, as the coordinator would, and waits for those that can.
func (u *Uninstaller) removeNetwork(ctx context.Context) error {
	client := u.client.CoreV1().ConfigMaps(u.namespace)
	stored, err := client.Get(ctx, api.NetworkName, metav1.GetOptions{})
	if err != nil {
		return ignoreNotFound(err)
	}
	list, err := podnet.ParseList(stored.Data[podnet.MembersKey])
	if err != nil {
		return err
	}
	for i := range list.Members {
		list.Members[i].Leaving = true
	}
	stored.Data[podnet.MembersKey] = list.Encode()
	if _, err := client.Update(ctx, stored, metav1.UpdateOptions{}); err != nil || u.LeaveRules {
		return err
	}
	const timeoutFormat = "the pod network is still on %s: kubectl mooring explain says why, and --leave-rules goes on without removing it"
	return u.await(ctx, timeoutFormat, func() (left []string, _ error) {
		nodes, err := u.nodes(ctx)
		for _, n := range nodes {
			if list.Member(n.Name) != nil && n.HasNetworkDevices && !n.Offline {
				left = append(left, n.Name)
			}
		}
		return left, err
	})
}
