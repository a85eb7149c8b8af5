package uninstall

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/internal/cli/check"
)

// maxNamed is how many of the user's objects a report names.
const maxNamed = 10

var (
	// podApps are the values of api.LabelAppName on the pods that Mooring runs.
	podApps = sets.New(api.AgentName, api.CoordinatorName, api.KubeProxyName, api.ProbeName, api.NeighbourName, api.NetworkName, api.HubName, check.AppName)
	// namespaceDefaults are the objects that Kubernetes puts in every namespace.
	namespaceDefaults = sets.New("ServiceAccount default", "ConfigMap kube-root-ca.crt")
)

// hasMooringPodLabel also matches the pods in which the coordinator tries an image.
func hasMooringPodLabel(m metav1.Object) bool {
	return podApps.Has(m.GetLabels()[api.LabelAppName]) || m.GetLabels()[api.LabelManagedBy] == api.ManagedByCoordinator
}

// whyKeepNamespace says why deleting the namespace could delete something of the user's, or returns "".
// removed are the objects that the uninstall deletes anyway.
func (u *Uninstaller) whyKeepNamespace(ctx context.Context, removed []Object) string {
	contents, err := u.namespaceContents(ctx)
	if err != nil {
		return "not all that is in it could be listed: " + err.Error()
	}
	ours, inNamespace := sets.New[types.UID](), sets.New[types.UID]()
	for _, o := range removed {
		ours.Insert(o.uid)
	}
	for _, o := range contents {
		inNamespace.Insert(o.UID)
	}
	theirs := sets.New[string]()
	for _, o := range contents {
		name := o.Kind + " " + o.Name
		switch {
		case ours.Has(o.UID), namespaceDefaults.Has(name), o.DeletionTimestamp != nil, o.Labels[api.LabelAppName] == check.AppName:
		case slices.ContainsFunc(o.OwnerReferences, func(owner metav1.OwnerReference) bool { return inNamespace.Has(owner.UID) || ours.Has(owner.UID) }):
			// It belongs to whoever its owner belongs to.
		case hasMooringPodLabel(&o) && (o.Kind == "Pod" || len(o.OwnerReferences) > 0):
			// It is a pod of Mooring's, or a ReplicaSet or ControllerRevision that awaits garbage collection.
		case hasMooringPodLabel(&o) && o.Kind == "Endpoints" && manifestNames.Has(o.Name):
			// It belongs to one of Mooring's Services, but names no owner.
		default:
			theirs.Insert(name)
		}
	}
	names := sets.List(theirs)
	if len(names) == 0 {
		return ""
	} else if len(names) > maxNamed {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
	}
	return "it holds objects that are not Mooring's: " + strings.Join(names, ", ")
}

// namespaceContents lists all that the namespace controller would delete, except Events.
func (u *Uninstaller) namespaceContents(ctx context.Context) ([]metav1.PartialObjectMetadata, error) {
	groups, err := u.client.ServerPreferredNamespacedResourcesWithContext(ctx)
	if err != nil {
		return nil, err
	}
	var contents []metav1.PartialObjectMetadata
	for _, group := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, groups) {
		version, err := schema.ParseGroupVersion(group.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, resource := range group.APIResources {
			if resource.Kind == "Event" && (version.Group == "" || version.Group == "events.k8s.io") {
				continue
			}
			list, err := u.metadata.Resource(version.WithResource(resource.Name)).Namespace(u.namespace).List(ctx, metav1.ListOptions{})
			if ignoreNotFound(err) != nil {
				return nil, err
			} else if err != nil {
				continue // its CRD has been deleted since the discovery
			}
			for _, item := range list.Items {
				item.Kind = resource.Kind
				contents = append(contents, item)
			}
		}
	}
	return contents, nil
}

// deleteNamespace looks into the namespace once more, because the user may have added to it since the plan was made.
func (u *Uninstaller) deleteNamespace(ctx context.Context, p *Plan) error {
	i := slices.IndexFunc(p.Remove, isNamespace)
	if i < 0 {
		return nil
	}
	namespace := p.Remove[i]
	if namespace.Why = u.whyKeepNamespace(ctx, p.Remove); namespace.Why == "" {
		return u.delete(ctx, namespace)
	}
	p.Remove, p.Keep = slices.Delete(p.Remove, i, i+1), append(p.Keep, namespace)
	return ctx.Err()
}

func isNamespace(o Object) bool { return o.Kind == namespaces.name }
