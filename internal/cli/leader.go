package cli

import (
	"context"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/wake"
)

// renewalWait is long enough for a leader to renew its Lease twice.
const renewalWait = 3 * time.Second

// leaderState says whether a coordinator leads.
type leaderState string

const (
	leaderActive leaderState = "Leading"
	leaderNone   leaderState = "NoLeader"
	// leaderNoLease means that no coordinator has ever led in this namespace.
	leaderNoLease leaderState = "NeverLed"
	leaderUnknown leaderState = "Unread"
)

type leader struct {
	State leaderState `json:"state"`
	// Name is the name of the leader's pod.
	Name string `json:"name,omitempty"`
}

// findLeader reads the coordinator's Lease to tell whether a replica is still renewing it.
func findLeader(ctx context.Context, client kubernetes.Interface, namespace string) (leader, error) {
	var first *coordinationv1.Lease
	for deadline := time.Now().Add(renewalWait); time.Now().Before(deadline); {
		lease, err := client.CoordinationV1().Leases(namespace).Get(ctx, api.LeaseName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return leader{State: leaderNoLease}, nil
		} else if err != nil {
			return leader{State: leaderUnknown}, err
		}
		spec := lease.Spec
		if spec.HolderIdentity == nil || *spec.HolderIdentity == "" || spec.RenewTime == nil || spec.LeaseDurationSeconds == nil {
			break
		}
		if first == nil {
			first = lease
		}
		// This machine's clock may be wrong, so a Lease that looks expired still counts if it is renewed while we wait.
		fresh := time.Since(spec.RenewTime.Time).Abs() < time.Duration(*spec.LeaseDurationSeconds)*time.Second
		if fresh || !spec.RenewTime.Equal(first.Spec.RenewTime) {
			name, _, _ := strings.Cut(*spec.HolderIdentity, "_")
			return leader{leaderActive, name}, nil
		}
		if !wake.Sleep(ctx, renewalWait/10) {
			return leader{State: leaderUnknown}, ctx.Err()
		}
	}
	return leader{State: leaderNone}, nil
}
