// Package retire makes a cluster refuse the certificates of a retired machine.
//
// Kubernetes cannot revoke a certificate, so an admission policy refuses its writes. The ConfigMap mooring-retired
// holds the names, and the policy of the same name is made from it.
package retire

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/retry"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/plan"
)

var (
	// ErrNotOutside is returned for a node that the provider, or anyone but Mooring, looks after.
	ErrNotOutside = errors.New("only an outside node can be retired")
	// ErrNoPolicies is returned where Mooring's admission policies are not installed.
	ErrNoPolicies = errors.New("nothing could refuse the machine's certificate, because Mooring's admission policies are not installed: " +
		"install Mooring with admissionPolicies.enabled: true")
)

// conflicts is patient enough for many nodes that are retired at once.
var conflicts = wait.Backoff{Steps: 30, Duration: 20 * time.Millisecond, Factor: 1.1, Jitter: 2}

// Check returns the error with which [Retire] would refuse the node, and changes nothing. The Node need not exist.
func Check(ctx context.Context, client kubernetes.Interface, namespace, node string) error {
	if problems := validation.IsDNS1123Subdomain(node); len(problems) > 0 {
		return fmt.Errorf("%q is not a node's name: %s", node, strings.Join(problems, "; "))
	}
	_, err := client.AdmissionregistrationV1().ValidatingAdmissionPolicyBindings().Get(ctx, api.KubeletPolicyName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return ErrNoPolicies
	} else if err != nil {
		return err
	}
	// A record in the wrong namespace would be overwritten in the policy by the coordinator's.
	_, err = client.CoreV1().ServiceAccounts(namespace).Get(ctx, api.CoordinatorName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the namespace %s is not Mooring's: pass the right one with -n", namespace)
	} else if err != nil {
		return err
	}
	stored, err := client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	if why := plan.NodeFrom(stored).NotOutside(); why != "" {
		return fmt.Errorf("%w, and %s %s: remove it with the tool that created it", ErrNotOutside, node, why)
	}
	return nil
}

// Retire makes the API server refuse every write with a certificate that has been issued for the node, and returns
// once it does. It leaves the Node alone, and can be run again. The namespace is Mooring's own.
func Retire(ctx context.Context, client kubernetes.Interface, namespace, node string) error {
	if err := Check(ctx, client, namespace, node); err != nil {
		return err
	}
	// The coordinator would take the request with which the machine joined for that of its successor.
	if err := deleteRequests(ctx, client, node); err != nil {
		return err
	}
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(conflicts, lostRace, func() error { return record(ctx, client, namespace, node) }); err != nil {
		return fmt.Errorf("recording %s in the ConfigMap %s/%s: %w", node, namespace, api.RetiredName, err)
	}
	if err := awaitEnforced(ctx, client, namespace); err != nil {
		return err
	}
	// The machine may have asked for another certificate meanwhile.
	return deleteRequests(ctx, client, node)
}

// record always changes the ConfigMap, so that a coordinator which is about to admit a certificate gets a conflict.
func record(ctx context.Context, client kubernetes.Interface, namespace, node string) error {
	configMaps := client.CoreV1().ConfigMaps(namespace)
	cm, err := configMaps.Get(ctx, api.RetiredName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		cm = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: api.RetiredName, Labels: ownLabels()}}
	} else if err != nil {
		return err
	}
	if cm.Data == nil {
		cm.Data = map[string]string{}
	}
	cm.Data[node] = plan.Retirement{Time: time.Now().UTC()}.Encode()
	if len(rulesFor(*plan.RetirementsFrom(cm)).users) > maxExpression {
		return errors.New("it is full: remove the names of machines whose certificates have expired")
	}
	if cm.ResourceVersion == "" {
		_, err = configMaps.Create(ctx, cm, metav1.CreateOptions{})
	} else {
		_, err = configMaps.Update(ctx, cm, metav1.UpdateOptions{})
	}
	return err
}

// deleteRequests deletes the requests that the node's kubelet has made, and those for its client certificate.
func deleteRequests(ctx context.Context, client kubernetes.Interface, node string) error {
	requests := client.CertificatesV1().CertificateSigningRequests()
	list, err := requests.List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("looking for the certificate requests of %s: %w", node, err)
	}
	for i := range list.Items {
		if csr := &list.Items[i]; concerns(csr, node) {
			if err := requests.Delete(ctx, csr.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("deleting the certificate request %s: %w", csr.Name, err)
			}
		}
	}
	return nil
}

func concerns(csr *certificatesv1.CertificateSigningRequest, node string) bool {
	c := plan.CertificateFrom(csr)
	return csr.Spec.Username == plan.NodeUser(node) || c != nil && c.Node == node
}

// ownLabels let kubectl mooring uninstall find an object.
func ownLabels() map[string]string {
	return map[string]string{api.LabelManagedBy: api.ManagedByCoordinator}
}
