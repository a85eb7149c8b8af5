package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	clientcmd "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/state"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

const (
	// On the DaemonSet: the image that the coordinator chose, and where that came from.
	annotationImage       = "mooring.dev/image"
	annotationImageSource = "mooring.dev/image-source"
	// On its pods: SITE.DIGEST of the template, and the kubeconfig. Keeping that
	// in the template makes a new address a rollout like any other.
	annotationRevision   = "mooring.dev/revision"
	annotationKubeconfig = "mooring.dev/kubeconfig"

	annotationRestartedAt = "kubectl.kubernetes.io/restartedAt"

	envNodeName = "NODE_NAME"
	// From the first of these minor versions until the second, nftables mode is behind a feature gate.
	nftablesAlpha, nftablesBeta = 29, 31
)

var tolerateAll = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}

// proxySelector can never change: a DaemonSet's selector is immutable.
func proxySelector(site string) map[string]string {
	return map[string]string{api.LabelAppName: api.KubeProxyName, api.LabelSite: site}
}

func checkName(site string) error {
	if len(validation.IsDNS1123Label(site)) > 0 {
		return fmt.Errorf("metadata.name: %q cannot be a label's value: use at most 63 characters, and no dots", site)
	}
	return nil
}

// checkProxySpec finds mistakes that the CRD's schema cannot, and that would otherwise show only in a pod.
func checkProxySpec(site *v1alpha1.Site) error {
	if _, err := v1alpha1.ParseCIDRs(site.Spec.PodCIDRs); err != nil {
		return fmt.Errorf("spec.podCIDRs: %w", err)
	}
	if slices.ContainsFunc(site.Spec.KubeProxy.Env, func(e v1alpha1.EnvVar) bool { return e.Name == envNodeName }) {
		return fmt.Errorf("spec.kubeProxy.env: Mooring sets %s itself: remove it", envNodeName)
	}
	return nil
}

// render returns a Site's DaemonSet. It spells out the API server's defaults,
// so that the stored object is equal to it.
func (snap *Snapshot) render(s *site, img image, localTraffic []string) *appsv1.DaemonSet {
	nodeSelector := map[string]string{corev1.LabelOSStable: "linux", api.LabelSite: s.Name, api.LabelKubeProxy: api.KubeProxyManaged}
	if img.arch != "" {
		nodeSelector[corev1.LabelArchStable] = img.arch
	}
	template := corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      proxySelector(s.Name),
			Annotations: map[string]string{annotationKubeconfig: s.kubeconfig},
		},
		Spec: corev1.PodSpec{
			Containers:                    []corev1.Container{proxyContainer(s, img, localTraffic)},
			NodeSelector:                  nodeSelector,
			Tolerations:                   tolerateAll,
			HostNetwork:                   true,
			DNSPolicy:                     corev1.DNSDefault, // cluster DNS is behind a ClusterIP
			PriorityClassName:             "system-node-critical",
			ServiceAccountName:            api.KubeProxyName,
			DeprecatedServiceAccount:      api.KubeProxyName,
			ImagePullSecrets:              pullSecrets(s),
			EnableServiceLinks:            new(false),
			ReadinessGates:                []corev1.PodReadinessGate{{ConditionType: api.ReadinessGateSynced}},
			RestartPolicy:                 corev1.RestartPolicyAlways,
			SchedulerName:                 corev1.DefaultSchedulerName,
			SecurityContext:               &corev1.PodSecurityContext{},
			TerminationGracePeriodSeconds: new(int64(5)), // kube-proxy has nothing to finish, and the next pod waits for this one
			Volumes: []corev1.Volume{
				{Name: "xtables-lock", VolumeSource: corev1.VolumeSource{
					HostPath: &corev1.HostPathVolumeSource{Path: "/run/xtables.lock", Type: new(corev1.HostPathFileOrCreate)},
				}},
				{Name: "kubeconfig", VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
					DefaultMode: new(corev1.DownwardAPIVolumeSourceDefaultMode),
					Items:       []corev1.DownwardAPIVolumeFile{{Path: "kubeconfig", FieldRef: podField("metadata.annotations['" + annotationKubeconfig + "']")}},
				}}},
			},
		},
	}
	stampRevision(&template, s.Name)

	objectLabels := proxySelector(s.Name)
	objectLabels[api.LabelManagedBy] = api.ManagedByCoordinator
	return &appsv1.DaemonSet{
		// No ownerReference: garbage collection would bypass the brake.
		ObjectMeta: metav1.ObjectMeta{
			Namespace: snap.Namespace, Name: api.DaemonSetName(s.Name), Labels: objectLabels,
			Annotations: map[string]string{annotationImage: img.ref.String(), annotationImageSource: string(img.source)},
		},
		Spec: appsv1.DaemonSetSpec{
			Selector:             &metav1.LabelSelector{MatchLabels: proxySelector(s.Name)},
			Template:             template,
			RevisionHistoryLimit: new(int32(3)),
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{
				Type: appsv1.RollingUpdateDaemonSetStrategyType,
				// MaxUnavailable depends on the nodes, so planRollout sets it.
				RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxSurge: new(intstr.FromInt32(0))},
			},
		},
	}
}

// proxyContainer has no probes: kube-proxy passes them before it has synced,
// and another proxy may be the one that answers.
func proxyContainer(s *site, img image, localTraffic []string) corev1.Container {
	proxy := s.Spec.KubeProxy
	args := []string{
		"--proxy-mode=" + string(s.mode),
		"--hostname-override=$(" + envNodeName + ")",
		fmt.Sprintf("--metrics-bind-address=127.0.0.1:%d", api.ManagedMetricsPort),
		fmt.Sprintf("--healthz-bind-address=0.0.0.0:%d", cmp.Or(proxy.HealthPort, api.ManagedHealthPort)),
		// Zeros stop kube-proxy from writing the conntrack sysctls, because it exits if such a write fails.
		"--conntrack-max-per-core=0",
		"--conntrack-tcp-timeout-established=0",
		"--conntrack-tcp-timeout-close-wait=0",
	}
	// iptables mode needs the feature gate too, or it does not delete a previous nftables proxy's rules.
	if version := img.ref.Version(); version != nil && version.Minor() >= nftablesAlpha && version.Minor() < nftablesBeta {
		args = append(args, "--feature-gates=NFTablesProxyMode=true")
	}
	env := []corev1.EnvVar{{Name: envNodeName, ValueFrom: &corev1.EnvVarSource{FieldRef: podField("spec.nodeName")}}}
	for _, e := range proxy.Env {
		env = append(env, corev1.EnvVar{Name: e.Name, Value: strings.ReplaceAll(e.Value, "$", "$$")}) // otherwise the kubelet expands $(NAME)
	}
	resources := corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m")}}
	if r := proxy.Resources.DeepCopy(); r != nil {
		resources = corev1.ResourceRequirements{Requests: r.Requests, Limits: r.Limits}
	}
	return corev1.Container{
		Name:            "kube-proxy",
		Image:           img.ref.String(),
		ImagePullPolicy: corev1.PullIfNotPresent,
		Command:         []string{"kube-proxy"},
		Args:            append(args, localTraffic...),
		Env:             env,
		Resources:       resources,
		// The host port makes the scheduler keep two Sites' proxies off one node.
		Ports: []corev1.ContainerPort{{
			Name: "metrics", ContainerPort: api.ManagedMetricsPort, HostPort: api.ManagedMetricsPort, Protocol: corev1.ProtocolTCP,
		}},
		SecurityContext:          &corev1.SecurityContext{Privileged: new(true)},
		VolumeMounts:             []corev1.VolumeMount{{Name: "xtables-lock", MountPath: "/run/xtables.lock"}},
		TerminationMessagePath:   corev1.TerminationMessagePathDefault,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

// stampRevision hashes the template into a revision. It puts that in the kubeconfig's path, which the agent reads from /configz.
func stampRevision(template *corev1.PodTemplateSpec, site string) {
	encoded, _ := json.Marshal(template) // API types always encode
	revision := site + "." + digest(string(encoded))
	template.Annotations[annotationRevision] = revision

	dir := path.Join(api.RevisionDir, revision)
	c := &template.Spec.Containers[0]
	c.Args = append(c.Args, "--kubeconfig="+path.Join(dir, "kubeconfig"))
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: "kubeconfig", MountPath: dir, ReadOnly: true})
}

// kubeconfig holds no secret: it points at the pod's own token and the cluster's CA.
func kubeconfig(server state.APIServer) string {
	const name, serviceAccount = "mooring", "/var/run/secrets/kubernetes.io/serviceaccount/"
	data, _ := yaml.Marshal(clientcmd.Config{ // API types always encode
		APIVersion: "v1", Kind: "Config", CurrentContext: name,
		Clusters: []clientcmd.NamedCluster{{Name: name, Cluster: clientcmd.Cluster{
			Server: server.URL, TLSServerName: server.TLSServerName, CertificateAuthority: serviceAccount + "ca.crt",
		}}},
		AuthInfos: []clientcmd.NamedAuthInfo{{Name: name, AuthInfo: clientcmd.AuthInfo{TokenFile: serviceAccount + "token"}}},
		Contexts:  []clientcmd.NamedContext{{Name: name, Context: clientcmd.Context{Cluster: name, AuthInfo: name}}},
	})
	return string(data)
}

func podField(fieldPath string) *corev1.ObjectFieldSelector {
	return &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: fieldPath}
}

func pullSecrets(s *site) []corev1.LocalObjectReference {
	var secrets []corev1.LocalObjectReference
	for _, secret := range s.Spec.KubeProxy.ImagePullSecrets {
		secrets = append(secrets, corev1.LocalObjectReference(secret))
	}
	return secrets
}

// Converge returns the stored DaemonSet as it should be, and whether that differs.
// It keeps other controllers' labels and annotations, and the annotation of kubectl rollout restart.
func Converge(stored, want *appsv1.DaemonSet) (*appsv1.DaemonSet, bool) {
	next := stored.DeepCopy()
	next.Labels, next.Annotations = merged(stored.Labels, want.Labels), merged(stored.Annotations, want.Annotations)
	next.Spec = *want.Spec.DeepCopy()
	if at, restarted := stored.Spec.Template.Annotations[annotationRestartedAt]; restarted {
		next.Spec.Template.Annotations[annotationRestartedAt] = at
	}
	return next, Differs(stored, next)
}

// Differs reports whether two DaemonSets differ in what the coordinator writes.
func Differs(a, b *appsv1.DaemonSet) bool {
	return !maps.Equal(a.Labels, b.Labels) || !maps.Equal(a.Annotations, b.Annotations) || !equality.Semantic.DeepEqual(a.Spec, b.Spec)
}

func merged(base, over map[string]string) map[string]string {
	all := make(map[string]string, len(base)+len(over))
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}
