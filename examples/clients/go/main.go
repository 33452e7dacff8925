// Asks the Poet for a poem, answers its question from standard input, and prints the reply as it comes.
//
//	go generate && go run . 127.0.0.1:50051 "the sea"
package main

//go:generate go build -o bin/ tool
//go:generate protoc -I ../../../proto --plugin=bin/protoc-gen-go --go_out=. --go_opt=module=poet,Mlf/a2a/v1/a2a.proto=poet/gen/a2av1 lf/a2a/v1/a2a.proto
//go:generate protoc -I ../../../proto --plugin=bin/protoc-gen-go-grpc --go-grpc_out=. --go-grpc_opt=module=poet,Mlf/a2a/v1/a2a.proto=poet/gen/a2av1 lf/a2a/v1/a2a.proto

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	a2a "poet/gen/a2av1"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: poet HOST:PORT TOPIC")
	}
	connection, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	agent := a2a.NewA2AServiceClient(connection)

	answers := bufio.NewScanner(os.Stdin)
	taskID, status, err := send(agent, "", os.Args[2])
	for err == nil && status.GetState() == a2a.TaskState_TASK_STATE_INPUT_REQUIRED {
		fmt.Println(text(status.GetMessage().GetParts()))
		if !answers.Scan() {
			log.Fatal("no answer was given")
		}
		_, status, err = send(agent, taskID, answers.Text())
	}
	if err != nil {
		log.Fatal(err)
	}
	if status.GetState() != a2a.TaskState_TASK_STATE_COMPLETED {
		log.Fatalf("%s: %s", status.GetState(), text(status.GetMessage().GetParts()))
	}
	fmt.Println()
}

// send starts a task, or answers the one named, and prints its output until it ends or asks a question.
func send(agent a2a.A2AServiceClient, taskID, words string) (string, *a2a.TaskStatus, error) {
	message := &a2a.Message{
		MessageId: rand.Text(),
		TaskId:    taskID,
		Role:      a2a.Role_ROLE_USER,
		Parts:     []*a2a.Part{{Content: &a2a.Part_Text{Text: words}}},
	}
	stream, err := agent.SendStreamingMessage(context.Background(), &a2a.SendMessageRequest{Message: message})
	if err != nil {
		return "", nil, err
	}
	var status *a2a.TaskStatus
	for {
		event, err := stream.Recv()
		if err == io.EOF {
			return taskID, status, nil
		}
		if err != nil {
			return "", nil, err
		}
		switch payload := event.Payload.(type) {
		case *a2a.StreamResponse_Task:
			taskID, status = payload.Task.Id, payload.Task.Status
		case *a2a.StreamResponse_StatusUpdate:
			status = payload.StatusUpdate.Status
		case *a2a.StreamResponse_ArtifactUpdate:
			fmt.Print(text(payload.ArtifactUpdate.GetArtifact().GetParts()))
		}
	}
}

func text(parts []*a2a.Part) (joined string) {
	for _, part := range parts {
		joined += part.GetText()
	}
	return joined
}
