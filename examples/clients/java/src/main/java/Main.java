import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.List;
import java.util.UUID;
import java.util.stream.Collectors;
import lf.a2a.v1.A2AServiceGrpc;
import lf.a2a.v1.A2AServiceGrpc.A2AServiceBlockingStub;
import lf.a2a.v1.Message;
import lf.a2a.v1.Part;
import lf.a2a.v1.Role;
import lf.a2a.v1.SendMessageRequest;
import lf.a2a.v1.Task;
import lf.a2a.v1.TaskState;

/**
 * Asks the Poet for a poem, answers its question from standard input, and prints the reply as it comes.
 *
 * <pre>mvn -q compile && java -cp 'target/classes:target/dependency/*' Main 127.0.0.1:50051 "the sea"</pre>
 */
public class Main {
  public static void main(String[] args) throws IOException {
    if (args.length != 2) fail("usage: Main HOST:PORT TOPIC");
    var channel = Grpc.newChannelBuilder(args[0], InsecureChannelCredentials.create()).build();
    var agent = A2AServiceGrpc.newBlockingStub(channel);

    var answers = new BufferedReader(new InputStreamReader(System.in));
    var task = send(agent, "", args[1]);
    while (task.getStatus().getState() == TaskState.TASK_STATE_INPUT_REQUIRED) {
      System.out.println(text(task.getStatus().getMessage().getPartsList()));
      var answer = answers.readLine();
      if (answer == null) fail("no answer was given");
      task = send(agent, task.getId(), answer);
    }
    channel.shutdown();
    var status = task.getStatus();
    if (status.getState() != TaskState.TASK_STATE_COMPLETED) {
      fail(status.getState() + ": " + text(status.getMessage().getPartsList()));
    }
    System.out.println();
  }

  /** Starts a task, or answers the one named, and prints its output until it ends or asks a question. */
  static Task send(A2AServiceBlockingStub agent, String taskId, String words) {
    var message =
        Message.newBuilder()
            .setMessageId(UUID.randomUUID().toString())
            .setTaskId(taskId)
            .setRole(Role.ROLE_USER)
            .addParts(Part.newBuilder().setText(words));
    var events = agent.sendStreamingMessage(SendMessageRequest.newBuilder().setMessage(message).build());
    var task = Task.newBuilder();
    while (events.hasNext()) {
      var event = events.next();
      switch (event.getPayloadCase()) {
        case TASK -> task.mergeFrom(event.getTask());
        case STATUS_UPDATE -> task.setStatus(event.getStatusUpdate().getStatus());
        case ARTIFACT_UPDATE -> System.out.print(text(event.getArtifactUpdate().getArtifact().getPartsList()));
        default -> {}
      }
    }
    return task.build();
  }

  static String text(List<Part> parts) {
    return parts.stream().map(Part::getText).collect(Collectors.joining());
  }

  static void fail(String reason) {
    System.err.println(reason);
    System.exit(1);
  }
}
