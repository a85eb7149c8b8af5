package check

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/probe/checkpod"
)

// AppName is the value of api.LabelAppName on every object that a check creates.
const AppName = "mooring-check"

const (
	// orphanTTL is how long the objects remain if the plugin is killed.
	orphanTTL = 30 * time.Second
	// writeTimeout bounds a write that an interrupt must not cut short.
	writeTimeout = 15 * time.Second
	// The pods may listen on the host network, so their port is below the NodePort and ephemeral port ranges.
	firstPort, lastPort = 20000, 29999

	containerName = "probe"
	nonRootUser   = 65532
)

// resources creates and deletes the API objects of one check. A Job that runs no pod owns the Service and the pods.
// The plugin keeps extending the Job's deadline. If the plugin dies, the Job expires and the cluster deletes them all.
type resources struct {
	Options
	client kubernetes.Interface
	name   string
	labels labels.Set

	// owner is nil until the Job exists.
	owner                 []metav1.OwnerReference
	createdAt, extendedAt time.Time
	hasService            bool
	podCount              int
	pods                  map[string]bool
}

func newResources(client kubernetes.Interface, opts Options) *resources {
	name := AppName + "-" + utilrand.String(5)
	return &resources{
		Options: opts, client: client, name: name, pods: map[string]bool{},
		labels: labels.Set{api.LabelAppName: AppName, "app.kubernetes.io/instance": name},
	}
}

func (r *resources) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: r.labels, OwnerReferences: r.owner}
}

// withoutInterrupt returns a context that lets a write finish after Ctrl-C, so that we know which objects to delete.
func withoutInterrupt(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
}

// create creates the Job and the Service, and returns the task for the pods.
func (r *resources) create(ctx context.Context) (checkpod.Task, error) {
	ctx, cancel := withoutInterrupt(ctx)
	defer cancel()
	task := checkpod.Task{Token: rand.Text(), SyncTimeout: r.Timeout}
	if r.Service != nil {
		task.Service, task.Endpoints, task.TLS = r.Service.addresses, r.Service.endpoints, r.Service.tls
	}

	if err := r.createOwner(ctx); err != nil {
		return task, err
	}
	port := int32(utilrand.IntnRange(firstPort, lastPort+1))
	service, err := r.client.CoreV1().Services(r.Namespace).Create(ctx, &corev1.Service{ObjectMeta: r.meta(r.name), Spec: corev1.ServiceSpec{
		Selector:                 r.labels,
		Ports:                    []corev1.ServicePort{{Port: port}},
		IPFamilyPolicy:           new(corev1.IPFamilyPolicyPreferDualStack),
		InternalTrafficPolicy:    new(corev1.ServiceInternalTrafficPolicyLocal),
		PublishNotReadyAddresses: true,
	}}, metav1.CreateOptions{})
	if err != nil {
		return task, err
	}
	r.hasService, task.NewService = true, addresses(service.Spec.ClusterIPs, port)
	return task, nil
}

// createOwner creates the Job.
func (r *resources) createOwner(ctx context.Context) error {
	ctx, cancel := withoutInterrupt(ctx)
	defer cancel()
	r.createdAt = time.Now()
	r.extendedAt = r.createdAt
	job, err := r.client.BatchV1().Jobs(r.Namespace).Create(ctx, &batchv1.Job{ObjectMeta: r.meta(r.name), Spec: batchv1.JobSpec{
		Parallelism:             new(int32(0)),
		ActiveDeadlineSeconds:   new(int64(orphanTTL.Seconds())),
		TTLSecondsAfterFinished: new(int32(0)),
		Template:                corev1.PodTemplateSpec{Spec: r.podSpec("", checkpod.Task{})},
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	r.owner = []metav1.OwnerReference{{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job", Name: job.Name, UID: job.UID}}
	return nil
}

// extendDeadline postpones the Job's deadline, at most three times per orphanTTL.
func (r *resources) extendDeadline(ctx context.Context) error {
	if time.Since(r.extendedAt) < orphanTTL/3 {
		return nil
	}
	r.extendedAt = time.Now()
	patch := fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%.0f}}`, (time.Since(r.createdAt) + orphanTTL).Seconds())
	_, err := r.client.BatchV1().Jobs(r.Namespace).Patch(ctx, r.name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// addPod creates a pod, and returns its name.
func (r *resources) addPod(ctx context.Context, spec corev1.PodSpec) (string, error) {
	if err := errors.Join(ctx.Err(), r.extendDeadline(ctx)); err != nil {
		return "", err
	}
	ctx, cancel := withoutInterrupt(ctx)
	defer cancel()
	r.podCount++
	name := fmt.Sprintf("%s-%d", r.name, r.podCount)
	if _, err := r.client.CoreV1().Pods(r.Namespace).Create(ctx, &corev1.Pod{ObjectMeta: r.meta(name), Spec: spec}, metav1.CreateOptions{}); err != nil {
		return "", err
	}
	r.pods[name] = true
	return name, nil
}

// podSpec sets no resource requests and no priority, so that the pod fits on a full node and preempts nothing.
func (r *resources) podSpec(node string, task checkpod.Task) corev1.PodSpec {
	encoded, _ := json.Marshal(task) // nothing in it can fail to encode
	agent := r.Agent.Containers[0]
	return corev1.PodSpec{
		NodeName:                      node,
		HostNetwork:                   !r.PodNetwork,
		DNSPolicy:                     corev1.DNSDefault,
		RestartPolicy:                 corev1.RestartPolicyNever,
		TerminationGracePeriodSeconds: new(int64(1)),
		Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		ImagePullSecrets:              r.Agent.ImagePullSecrets,
		ServiceAccountName:            r.Agent.ServiceAccountName, // for its pull secrets
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		Containers: []corev1.Container{{
			Name:            containerName,
			Image:           agent.Image,
			ImagePullPolicy: corev1.PullIfNotPresent, // the agent has pulled it, and the registry may be out of reach
			Command:         []string{"/usr/local/bin/agent", "probe", "--pod-ips=$(POD_IPS)", string(encoded)},
			Env: []corev1.EnvVar{{
				Name: "POD_IPS", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "status.podIPs"}},
			}},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			SecurityContext: &corev1.SecurityContext{
				RunAsUser: new(int64(nonRootUser)), RunAsGroup: new(int64(nonRootUser)), RunAsNonRoot: new(true),
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		}},
	}
}

// removePod deletes with no grace period, because the pod has no state and its kubelet may be offline.
func (r *resources) removePod(ctx context.Context, name string) error {
	err := ignoreNotFound(r.client.CoreV1().Pods(r.Namespace).Delete(ctx, name, *metav1.NewDeleteOptions(0)))
	if err == nil {
		delete(r.pods, name)
	}
	return err
}

func (r *resources) remove(ctx context.Context) error {
	if r.owner == nil {
		return nil
	}
	ctx, cancel := withoutInterrupt(ctx)
	defer cancel()
	var podErr, serviceErr error
	for name := range r.pods {
		if podErr = r.removePod(ctx, name); podErr != nil {
			break
		}
	}
	if r.hasService {
		serviceErr = ignoreNotFound(r.client.CoreV1().Services(r.Namespace).Delete(ctx, r.name, metav1.DeleteOptions{}))
	}
	// A Job's default is to orphan what it owns.
	jobErr := r.client.BatchV1().Jobs(r.Namespace).Delete(ctx, r.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	if err := errors.Join(podErr, serviceErr, ignoreNotFound(jobErr)); err != nil {
		return fmt.Errorf("the cluster will remove Job %s and what it owns within %s, since this failed: %w", r.name, orphanTTL, err)
	}
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
