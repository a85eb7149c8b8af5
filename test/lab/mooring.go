package lab

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mooring-dev/mooring/test/expect"
)

// InstallMooring applies manifests/install.yaml as it is shipped, and waits until a coordinator is ready.
// It needs [Options.Mooring] and a node whose ClusterIPs work.
func (l *Lab) InstallMooring(ctx context.Context) error {
	if _, err := l.Kubectl(ctx, "apply", "--filename", l.Checkout("manifests/install.yaml")); err != nil {
		return err
	}
	return l.AwaitMooring(ctx)
}

// AwaitMooring waits until a coordinator is ready, however Mooring was installed.
func (l *Lab) AwaitMooring(ctx context.Context) error {
	return expect.Wait(ctx, "the coordinator", func(ctx context.Context) error {
		deployment, err := l.Client.AppsV1().Deployments("mooring-system").Get(ctx, "mooring-coordinator", metav1.GetOptions{})
		if err != nil {
			return err
		}
		if deployment.Status.ReadyReplicas == 0 {
			return fmt.Errorf("none of its %d replicas is ready", deployment.Status.Replicas)
		}
		return nil
	})
}
