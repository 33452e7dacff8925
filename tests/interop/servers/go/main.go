// The agent of tests/support/script.py on a2a-go, in both versions on every binding.
package main

import (
	"context"
	"fmt"
	"iter"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	grpc03 "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	grpc10 "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/push"
	"github.com/a2aproject/a2a-go/v2/a2asrv/taskstore"
	"google.golang.org/grpc"
)

type script struct{}

func (script) Execute(ctx context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		open := true
		play(ctx, call, func(event a2a.Event) { open = open && yield(event, nil) })
	}
}

func (script) Cancel(_ context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewStatusUpdateEvent(call, a2a.TaskStateCanceled, nil), nil)
	}
}

func play(ctx context.Context, call *a2asrv.ExecutorContext, emit func(a2a.Event)) {
	text := call.Message.Parts[0].Text()
	verb, rest, _ := strings.Cut(text, " ")
	stop := func(state a2a.TaskState, words string) {
		said := a2a.NewMessageForTask(a2a.MessageRoleAgent, call, a2a.NewTextPart(words))
		emit(a2a.NewStatusUpdateEvent(call, state, said))
	}
	if verb == "direct" {
		emit(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("no task")))
		return
	}
	if call.StoredTask == nil {
		emit(a2a.NewSubmittedTask(call, call.Message))
	}
	emit(a2a.NewStatusUpdateEvent(call, a2a.TaskStateWorking, nil))
	switch {
	case call.StoredTask != nil:
		emit(a2a.NewArtifactEvent(call, a2a.NewTextPart("answer: "+text)))
	case verb == "count":
		count, _ := strconv.Atoi(rest)
		for number := range count {
			chunk := a2a.NewArtifactUpdateEvent(call, "numbers", a2a.NewTextPart(fmt.Sprint(number, " ")))
			chunk.Append = number > 0
			emit(chunk)
			time.Sleep(10 * time.Millisecond)
		}
	case verb == "ask":
		emit(a2a.NewArtifactEvent(call, a2a.NewTextPart("before")))
		stop(a2a.TaskStateInputRequired, "Which?")
		return
	case verb == "fail":
		stop(a2a.TaskStateFailed, "No luck")
		return
	case verb == "reject":
		stop(a2a.TaskStateRejected, "No luck")
		return
	case verb == "hang":
		<-ctx.Done()
		return
	default:
		emit(a2a.NewArtifactEvent(call, call.Message.Parts...))
	}
	emit(a2a.NewStatusUpdateEvent(call, a2a.TaskStateCompleted, nil))
}

func listen() net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	return listener
}

func main() {
	web, rpc := listen(), listen()
	url := "http://" + web.Addr().String()

	// The store lists tasks only for a caller with a name.
	everyone := func(context.Context) (string, error) { return "everyone", nil }
	handler := a2asrv.NewHandler(
		script{},
		a2asrv.WithTaskStore(taskstore.NewInMemory(&taskstore.InMemoryStoreConfig{Authenticator: everyone})),
		a2asrv.WithPushNotifications(push.NewInMemoryStore(), push.NewHTTPPushSender(nil)),
	)

	card := &a2a.AgentCard{
		Name:         "Script",
		Capabilities: a2a.AgentCapabilities{Streaming: true, PushNotifications: true},
		// Declared and not enforced, so that the client has to read scopes as a2a-go writes them.
		SecuritySchemes:      a2a.NamedSecuritySchemes{"token": a2a.HTTPAuthSecurityScheme{Scheme: "bearer"}},
		SecurityRequirements: a2a.SecurityRequirementsOptions{{"token": {"read", "write"}}},
	}
	offer := func(version a2a.ProtocolVersion, jsonrpc, rest http.Handler) {
		path := "/" + string(version)
		http.Handle(path+"/jsonrpc", jsonrpc)
		http.Handle(path+"/rest/", http.StripPrefix(path+"/rest", rest))
		card.SupportedInterfaces = append(card.SupportedInterfaces, []*a2a.AgentInterface{
			{ProtocolVersion: version, ProtocolBinding: a2a.TransportProtocolJSONRPC, URL: url + path + "/jsonrpc"},
			{ProtocolVersion: version, ProtocolBinding: a2a.TransportProtocolHTTPJSON, URL: url + path + "/rest"},
			{ProtocolVersion: version, ProtocolBinding: a2a.TransportProtocolGRPC, URL: rpc.Addr().String()},
		}...)
	}
	offer(a2a.Version, a2asrv.NewJSONRPCHandler(handler), a2asrv.NewRESTHandler(handler))
	offer(a2av0.Version, a2av0.NewJSONRPCHandler(handler), a2av0.NewRESTHandler(handler))
	http.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(card))
	http.Handle("/dual"+a2asrv.WellKnownAgentCardPath, a2asrv.NewAgentCardHandler(a2av0.NewStaticAgentCardProducer(card)))

	server := grpc.NewServer()
	grpc10.NewHandler(handler).RegisterWith(server)
	grpc03.NewHandler(handler).RegisterWith(server)
	go func() { log.Fatal(server.Serve(rpc)) }()
	fmt.Println("ready", url)
	log.Fatal(http.Serve(web, nil))
}
