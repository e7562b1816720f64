import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.util.Random;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** A web service whose streams and formatting are slow until the JIT compiler has done its work. */
public class Service {
    public static void main(String[] words) throws Exception {
        System.setProperty("sun.net.httpserver.nodelay", "true");
        var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(words[0]));
        var server = HttpServer.create(address, 64);
        server.createContext("/", exchange -> {
            var totals = new Random(1).ints(200, 0, 5000).boxed().collect(
                Collectors.groupingBy(n -> "k" + n % 40, TreeMap::new, Collectors.summingInt(n -> n)));
            byte[] body = totals.entrySet().stream()
                .map(total -> String.format("\"%s\": %d", total.getKey(), total.getValue()))
                .collect(Collectors.joining(", ", "{", "}"))
                .getBytes();
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.start();
    }
}
