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
	"github.com/mooring-dev/mooring/internal/probe"
)

// AppName is the value of api.LabelAppName on all that a check makes.
const AppName = "mooring-check"

const (
	// lifeline is how long the objects outlast a plugin that was killed.
	lifeline = 30 * time.Second
	// writeTimeout bounds a write that an interrupt must not cut short.
	writeTimeout = 15 * time.Second
	// The pods listen on the host, on a port below those of NodePorts and of outgoing connections.
	firstPort, lastPort = 20000, 29999

	containerName = "probe"
	nobody        = 65532
)

// scaffold is the objects of one check. A Job that runs no pod owns the rest: the
// plugin keeps moving its deadline, and if that passes the cluster deletes them all.
type scaffold struct {
	Options
	client kubernetes.Interface
	name   string
	labels labels.Set

	// owner is nil until the Job exists.
	owner        []metav1.OwnerReference
	raised, kept time.Time
	hasService   bool
	made         int
	pods         map[string]bool
}

func newScaffold(client kubernetes.Interface, opts Options) *scaffold {
	name := AppName + "-" + utilrand.String(5)
	return &scaffold{
		Options: opts, client: client, name: name, pods: map[string]bool{},
		labels: labels.Set{api.LabelAppName: AppName, "app.kubernetes.io/instance": name},
	}
}

func (s *scaffold) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: s.labels, OwnerReferences: s.owner}
}

// unhurried lets a write finish after an interrupt, so that it is known what there is to remove.
func unhurried(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
}

// raise makes the Job and the Service, and returns what the pods are to do.
func (s *scaffold) raise(ctx context.Context) (probe.Task, error) {
	ctx, cancel := unhurried(ctx)
	defer cancel()
	task := probe.Task{Token: rand.Text(), SyncTimeout: s.Patience}
	if s.Service != nil {
		task.Service, task.Endpoints = s.Service.addresses, s.Service.endpoints
	}

	s.raised = time.Now()
	s.kept = s.raised
	job, err := s.client.BatchV1().Jobs(s.Namespace).Create(ctx, &batchv1.Job{ObjectMeta: s.meta(s.name), Spec: batchv1.JobSpec{
		Parallelism:             new(int32(0)),
		ActiveDeadlineSeconds:   new(int64(lifeline.Seconds())),
		TTLSecondsAfterFinished: new(int32(0)),
		Template:                corev1.PodTemplateSpec{Spec: s.podSpec("", probe.Task{})},
	}}, metav1.CreateOptions{})
	if err != nil {
		return task, err
	}
	s.owner = []metav1.OwnerReference{{APIVersion: batchv1.SchemeGroupVersion.String(), Kind: "Job", Name: job.Name, UID: job.UID}}

	port := int32(utilrand.IntnRange(firstPort, lastPort+1))
	service, err := s.client.CoreV1().Services(s.Namespace).Create(ctx, &corev1.Service{ObjectMeta: s.meta(s.name), Spec: corev1.ServiceSpec{
		Selector:                 s.labels,
		Ports:                    []corev1.ServicePort{{Port: port}},
		IPFamilyPolicy:           new(corev1.IPFamilyPolicyPreferDualStack),
		InternalTrafficPolicy:    new(corev1.ServiceInternalTrafficPolicyLocal),
		PublishNotReadyAddresses: true,
	}}, metav1.CreateOptions{})
	if err != nil {
		return task, err
	}
	s.hasService, task.NewService = true, addresses(service.Spec.ClusterIPs, port)
	return task, nil
}

// keep moves the Job's deadline, when that is due.
func (s *scaffold) keep(ctx context.Context) error {
	if time.Since(s.kept) < lifeline/3 {
		return nil
	}
	s.kept = time.Now()
	patch := fmt.Appendf(nil, `{"spec":{"activeDeadlineSeconds":%.0f}}`, (time.Since(s.raised) + lifeline).Seconds())
	_, err := s.client.BatchV1().Jobs(s.Namespace).Patch(ctx, s.name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// addPod returns the pod's name.
func (s *scaffold) addPod(ctx context.Context, node string, task probe.Task) (string, error) {
	if err := errors.Join(ctx.Err(), s.keep(ctx)); err != nil {
		return "", err
	}
	ctx, cancel := unhurried(ctx)
	defer cancel()
	s.made++
	name := fmt.Sprintf("%s-%d", s.name, s.made)
	if _, err := s.client.CoreV1().Pods(s.Namespace).Create(ctx, &corev1.Pod{ObjectMeta: s.meta(name), Spec: s.podSpec(node, task)}, metav1.CreateOptions{}); err != nil {
		return "", err
	}
	s.pods[name] = true
	return name, nil
}

// podSpec asks for no resources and no priority: it must fit on a full node, and push nothing off it.
func (s *scaffold) podSpec(node string, task probe.Task) corev1.PodSpec {
	encoded, _ := json.Marshal(task) // nothing in it can fail to encode
	agent := s.Agent.Containers[0]
	return corev1.PodSpec{
		NodeName:                      node,
		HostNetwork:                   !s.PodNetwork,
		DNSPolicy:                     corev1.DNSDefault,
		RestartPolicy:                 corev1.RestartPolicyNever,
		TerminationGracePeriodSeconds: new(int64(1)),
		Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		ImagePullSecrets:              s.Agent.ImagePullSecrets,
		ServiceAccountName:            s.Agent.ServiceAccountName, // for its pull secrets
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
				RunAsUser: new(int64(nobody)), RunAsGroup: new(int64(nobody)), RunAsNonRoot: new(true),
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
		}},
	}
}

// removePod gives no grace: the pod holds nothing, and its kubelet may be gone.
func (s *scaffold) removePod(ctx context.Context, name string) error {
	err := ignoreNotFound(s.client.CoreV1().Pods(s.Namespace).Delete(ctx, name, *metav1.NewDeleteOptions(0)))
	if err == nil {
		delete(s.pods, name)
	}
	return err
}

func (s *scaffold) remove(ctx context.Context) error {
	if s.owner == nil {
		return nil
	}
	ctx, cancel := unhurried(ctx)
	defer cancel()
	var podErr, serviceErr error
	for name := range s.pods {
		if podErr = s.removePod(ctx, name); podErr != nil {
			break
		}
	}
	if s.hasService {
		serviceErr = ignoreNotFound(s.client.CoreV1().Services(s.Namespace).Delete(ctx, s.name, metav1.DeleteOptions{}))
	}
	// A Job's default is to orphan what it owns.
	jobErr := s.client.BatchV1().Jobs(s.Namespace).Delete(ctx, s.name, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	if err := errors.Join(podErr, serviceErr, ignoreNotFound(jobErr)); err != nil {
		return fmt.Errorf("the cluster will remove Job %s and what it owns within %s, since this failed: %w", s.name, lifeline, err)
	}
	return nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
