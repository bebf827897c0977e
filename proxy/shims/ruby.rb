# Loaded by RUBYOPT. Ruby's URI#find_proxy, which Net::HTTP and open-uri ask, never gives a proxy
# for a loopback host, and resolves every other host's name first. This shim makes it give retape.

module RetapeShim
  def find_proxy(*)
    url = ENV["RETAPE_SHIM_PROXY"]
    url && %w[http https].include?(scheme) ? URI.parse(url) : super
  end
end

if defined?(URI::Generic)
  URI::Generic.prepend(RetapeShim)
else
  # Requiring "uri" here would activate a version of that gem before Bundler has chosen one.
  TracePoint.new(:end) do |trace|
    if Module.instance_method(:name).bind(trace.self).call == "URI::Generic"
      trace.self.prepend(RetapeShim)
      trace.disable
    end
  end.enable
end
